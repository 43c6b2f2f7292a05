"""Metrics as sums, and what follows from a run's history of them."""
