"""Metrics as sums, and what follows from a run's history of them. `Metric` is the base of users' own."""

from trainer.metrics.user import Metric

__all__ = ["Metric"]
