"""lockstep-check, which answers "can I trust Lockstep on this machine?". catalog.py lists its checks."""
