"""PyTorch programs that do the same work as the harness, to measure it against."""
