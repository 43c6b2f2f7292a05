"""From an epoch's sums to the metrics that have a value for each class. They are scikit-learn's macro averages."""

from collections.abc import Callable

import numpy as np

# A value for each class, and which classes count towards the mean. NaN sums count, and so spoil the mean.
ClassValues = tuple[np.ndarray, np.ndarray]


def _shares(parts: np.ndarray, wholes: np.ndarray, tallies: np.ndarray) -> ClassValues:
    """A class that was neither true nor guessed is left out; for the others, a share of nothing is 0."""
    return np.where(wholes == 0, 0, parts / wholes), tallies[1] + tallies[2] != 0


def _areas(histograms: np.ndarray) -> ClassValues:
    """The chance that a class's score is higher where it is true. A pair that shares a bin counts as a tie."""
    false, true = histograms[:, 0], histograms[:, 1]
    pairs = false.sum(axis=1) * true.sum(axis=1)
    return (true * (false.cumsum(axis=1) - false / 2)).sum(axis=1) / pairs, pairs != 0


CLASS_VALUES: dict[str, Callable[[np.ndarray], ClassValues]] = {
    "precision": lambda tallies: _shares(tallies[0], tallies[1], tallies),
    "recall": lambda tallies: _shares(tallies[0], tallies[2], tallies),
    "f1": lambda tallies: _shares(2 * tallies[0], tallies[1] + tallies[2], tallies),
    "balanced_accuracy": lambda tallies: (tallies[0] / tallies[2], tallies[2] != 0),
    "roc_auc": _areas,
    "mean_iou": lambda overlaps: (overlaps[0] / overlaps[1], overlaps[1] != 0),
}
