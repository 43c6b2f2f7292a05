"""A run: its plan, its step, the loop over epochs, and resuming."""
