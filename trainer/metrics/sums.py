"""What one batch adds to each built-in metric and loss."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from mxbase.errors import InputError
from symbols.graph import Head

_SMALLEST_PROBABILITY = np.finfo(np.float32).tiny
_LARGEST_SCORE = 104.0  # beyond the logit of any float32 probability


class Pair:
    """One batch's real rows of an output and its label, with what several metrics share computed once."""

    def __init__(self, head: Head, output: np.ndarray, label: np.ndarray | None, ids: np.ndarray) -> None:
        self.head, self.ids = head, ids
        self.output = output
        self.label: Any = label

    @functools.cached_property
    def classes(self) -> tuple[np.ndarray, np.ndarray]:
        """Scores as (values, classes) and their true classes, without the ignored ones."""
        scores = self.output if self.output.ndim == 2 else np.moveaxis(self.output, self.head.class_axis, -1)
        scores, truth = scores.reshape(-1, scores.shape[-1]), self.label.ravel()
        if len(scores) != len(truth):
            raise self._misfit("one class number for each row of scores")
        if self.head.ignore_label is None and len(truth):
            # The usual case in few calls, which are most of a tiny network's step. Unsigned, a negative class is huge.
            whole = truth.astype(np.intp)
            if not np.count_nonzero(whole != truth) and np.maximum.reduce(whole.view(np.uintp)) < scores.shape[1]:
                return scores, whole
        kept = None if self.head.ignore_label is None else truth != self.head.ignore_label
        valid = (truth >= 0) & (truth < scores.shape[1]) & (truth == np.floor(truth))
        if not (valid if kept is None else valid | ~kept).all():
            position = np.argmin(valid if kept is None else valid | ~kept)
            raise InputError(
                f"sample {self.ids[position * len(self.ids) // len(truth)]} has {truth[position]:g} in its label "
                f"{self.head.label}, but {self.head.output} has the classes 0 to {scores.shape[1] - 1}; fix the label"
            )
        return (scores, truth.astype(np.intp)) if kept is None else (scores[kept], truth[kept].astype(np.intp))

    @functools.cached_property
    def guesses(self) -> np.ndarray:
        return self.classes[0].argmax(axis=1)

    @functools.cached_property
    def true_scores(self) -> np.ndarray:
        scores, truth = self.classes
        return scores[np.arange(len(truth)), truth]

    @functools.cached_property
    def cross_entropy(self) -> np.ndarray:
        return np.array([0 - np.add.reduce(_log(self.true_scores)), len(self.true_scores)])

    @functools.cached_property
    def errors(self) -> np.ndarray:
        if self.output.size != self.label.size:
            raise self._misfit("one value for each output value")
        return self.output.ravel().astype(np.float64) - self.label.ravel()

    @functools.cached_property
    def answers(self) -> tuple[np.ndarray, np.ndarray]:
        """Of a sigmoid head: scores as (values, questions), and whether each true answer is yes."""
        if self.output.size != self.label.size:
            raise self._misfit("one value for each output value")
        truth = self.label.ravel()
        if not (valid := (truth == 0) | (truth == 1)).all():
            position = np.argmin(valid)
            raise InputError(
                f"sample {self.ids[position * len(self.ids) // len(truth)]} has {truth[position]:g} in its label "
                f"{self.head.label}, but the classes of a sigmoid are 0 and 1; fix the label, or measure mse or mae"
            )
        scores, truth = self.output, self.label.reshape(self.output.shape)
        if scores.ndim == 1:
            return scores[:, None], truth[:, None] == 1
        scores, truth = (np.moveaxis(each, self.head.class_axis, -1) for each in (scores, truth))
        return scores.reshape(-1, scores.shape[-1]), truth.reshape(-1, scores.shape[-1]) == 1

    @property
    def is_sigmoid(self) -> bool:
        return self.head.operator == "LogisticRegressionOutput"

    @functools.cached_property
    def tallies(self) -> np.ndarray:
        """For each class: how often it was rightly guessed, how often guessed, and how often true."""
        if self.is_sigmoid:
            scores, true = self.answers
            guessed = scores > 0.5
            if scores.shape[1] == 1:  # one question has the two classes no and yes
                guessed, true = np.hstack([~guessed, guessed]), np.hstack([~true, true])
            tallies = np.sum([guessed & true, guessed, true], axis=1, dtype=np.float64)
            return tallies * np.nan if np.isnan(scores).any() else tallies
        scores, truth = self.classes
        counted = (truth[self.guesses == truth], self.guesses, truth)
        return self.unless_broken(np.array([np.bincount(each, minlength=scores.shape[1]) for each in counted], float))

    def unless_broken(self, sums: np.ndarray) -> np.ndarray:
        """The best of several NaN scores is the first, which would make a plausible accuracy."""
        return sums * np.nan if math.isnan(self.cross_entropy[0]) else sums

    def _misfit(self, wanted: str) -> InputError:
        return InputError(
            f"the output {self.head.output} {self.output.shape} cannot be scored against the label {self.head.label} "
            f"{self.label.shape}, which should hold {wanted}; check `metrics` and the data"
        )


def _log(probabilities: np.ndarray) -> np.ndarray:
    """Finite where a probability has underflowed to zero."""
    return np.asarray(np.log(np.maximum(probabilities, _SMALLEST_PROBABILITY, dtype=np.float64)))


def _sum_and_count(values: np.ndarray) -> np.ndarray:
    return np.array([values.sum(dtype=np.float64), values.size])


def _accuracy(pair: Pair) -> np.ndarray:
    truth = pair.classes[1]
    return pair.unless_broken(np.array([np.count_nonzero(pair.guesses == truth), len(truth)], np.float64))


def top_k_hits(pair: Pair, top_k: int) -> np.ndarray:
    (scores, truth), own = pair.classes, pair.true_scores[:, None]
    # Ties go to the lower class, as with argmax; otherwise a constant output would always be right.
    ahead = (scores > own) | ((scores == own) & (np.arange(scores.shape[1]) < truth[:, None]))
    return pair.unless_broken(_sum_and_count(ahead.sum(axis=1) < top_k))


def _overlaps(pair: Pair) -> np.ndarray:
    """Each class's intersection, and its union."""
    both, guessed, true = pair.tallies
    return np.array([both, guessed + true - both])


def _logistic_loss(pair: Pair) -> np.ndarray:
    output, label = pair.output.ravel(), pair.label.ravel()
    logs = _log(np.array([output, 1 - output]))
    return _sum_and_count(-label * logs[0] - (1 - label) * logs[1])


def score_histograms(pair: Pair, probabilities: bool) -> np.ndarray:
    """For each class, the histogram of its scores where it is false, and where it is true.

    The bins are even in asinh(logit), which keeps both saturated and nearly constant probabilities apart.
    """
    if pair.is_sigmoid:
        scores, true = pair.answers
    else:
        scores, truth = pair.classes
        true = truth[:, None] == np.arange(scores.shape[1])
        if scores.shape[1] == 2:  # as is usual, the second class's score alone
            scores, true = scores[:, 1:] if probabilities else np.diff(scores), true[:, 1:]
    classes, values = scores.shape[1], scores.astype(np.float64)
    bins = min(max(2**18 // classes, 512), 8192)
    if np.isnan(values).any():
        return np.full((classes, 2, bins), np.nan)
    logits = np.log(values) - np.log1p(-np.minimum(values, 1)) if probabilities else values
    if probabilities and not pair.is_sigmoid and classes > 2:
        logits += np.log(classes - 1)  # the finest bins go where an untrained network's scores are
    places = (np.arcsinh(logits) / np.arcsinh(_LARGEST_SCORE) + 1) / 2 * bins
    cells = (2 * np.arange(classes) + true) * bins + np.clip(places, 0, bins - 1).astype(np.intp)
    return np.bincount(cells.ravel(), minlength=classes * 2 * bins).reshape(classes, 2, bins).astype(np.float64)


Summing = Callable[[Pair], np.ndarray]
METRICS: dict[str, Summing] = {
    "accuracy": _accuracy,
    "pixel_accuracy": _accuracy,
    "cross_entropy": lambda pair: pair.cross_entropy,
    "mean_iou": _overlaps,
    **dict.fromkeys(("precision", "recall", "f1", "balanced_accuracy"), lambda pair: pair.tallies),
    "mse": lambda pair: _sum_and_count(pair.errors**2),
    "mae": lambda pair: _sum_and_count(np.abs(pair.errors)),
}
LOSSES: dict[str, Summing] = {
    "SoftmaxOutput": METRICS["cross_entropy"],
    "LinearRegressionOutput": lambda pair: _sum_and_count(pair.errors**2 / 2),
    "MAERegressionOutput": METRICS["mae"],
    "LogisticRegressionOutput": _logistic_loss,
    "MakeLoss": lambda pair: _sum_and_count(pair.output),
}
