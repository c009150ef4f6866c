"""The trials that scripts/benchmark runs. Each has a size that is fixed beforehand, and prints every attempt."""
