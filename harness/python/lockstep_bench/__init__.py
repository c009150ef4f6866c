"""Lockstep's Python layer: the entry points of the wheel, lockstep-check, and the PyTorch peers."""
