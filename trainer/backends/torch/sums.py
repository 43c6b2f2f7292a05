"""The built-in losses and metrics summed where the outputs are, so that only a few numbers travel to the host.

A sum is NaN where a score is, or where a label is no class. The host then scores that batch, and says what is wrong.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from symbols.graph import Head

if TYPE_CHECKING:
    from trainer.metrics.scorer import Scorer

_SMALLEST_PROBABILITY = torch.finfo(torch.float32).tiny


class Wanted(NamedTuple):
    """One of a scorer's measures."""

    name: str
    kind: str  # a metric's type, or `loss`
    head: Head
    top_k: int


def wanted_by(scorer: "Scorer", full: bool) -> list[Wanted]:
    """Those whose samples lie in the batch's order. In a `full` batch, the order of a plain sum does not matter."""
    return [
        Wanted(each.name, each.kind, each.head, each.top_k)
        for each in scorer.measures
        if not each.label_layout and (each.layout.is_plain or (full and each.kind == "loss" and not each.head.label))
    ]


class _Pair:
    """The real rows of an output and its label. No method waits for the device, so ignored labels are masked."""

    def __init__(self, head: Head, output: Tensor, label: Tensor) -> None:
        self.head, self.output, self.label = head, output, label

    @functools.cached_property
    def scores(self) -> Tensor:
        """With the classes last."""
        return self.output.movedim(self.head.class_axis, -1)

    @property
    def holds_classes(self) -> bool:
        if self.output.ndim < 2 or self.head.operator == "LogisticRegressionOutput":  # whose labels are yes and no
            return False
        return self.label.numel() == self.scores.shape[:-1].numel()

    @functools.cached_property
    def truth(self) -> Tensor:
        return self.label.reshape(self.scores.shape[:-1]).long().clamp_(0, self.scores.shape[-1] - 1)

    @functools.cached_property
    def true_scores(self) -> Tensor:
        return self.scores.gather(-1, self.truth.unsqueeze(-1)).squeeze(-1)

    @functools.cached_property
    def guesses(self) -> Tensor:
        return self.scores.argmax(-1)

    @functools.cached_property
    def weights(self) -> Tensor:
        """1 for a label that counts, 0 for an ignored one, and NaN for a fault."""
        label = self.label.reshape(self.truth.shape)
        sound = (label == self.truth) & (self.true_scores == self.true_scores)
        weights = torch.where(sound, 1.0, torch.nan).double()
        return weights if self.head.ignore_label is None else weights.masked_fill_(label == self.head.ignore_label, 0)

    @functools.cached_property
    def count(self) -> Tensor:
        return self.weights.sum()

    @functools.cached_property
    def cross_entropy(self) -> Tensor:
        return self.counted(-_log(self.true_scores))

    @functools.cached_property
    def errors(self) -> Tensor:
        return self.output.reshape(-1).double() - self.label.reshape(-1)

    def counted(self, values: Tensor) -> Tensor:
        return torch.stack([(values * self.weights).sum(), self.count])


def _log(probabilities: Tensor) -> Tensor:
    return probabilities.clamp(min=_SMALLEST_PROBABILITY).double().log()


def _sum_and_count(values: Tensor) -> Tensor:
    total = values.sum(dtype=torch.float64)
    return torch.stack([total, torch.full_like(total, values.numel())])


def _accuracy(pair: _Pair, _: int) -> Tensor:
    return pair.counted(pair.guesses == pair.truth)


def _top_k(pair: _Pair, top_k: int) -> Tensor:
    scores, own = pair.scores, pair.true_scores.unsqueeze(-1)
    lower = torch.arange(scores.shape[-1], device=scores.device) < pair.truth.unsqueeze(-1)  # ties go to these
    return pair.counted(((scores > own) | ((scores == own) & lower)).sum(-1) < top_k)


def _tallies(pair: _Pair, _: int) -> Tensor:
    """For each class: how often it was rightly guessed, guessed, and true. `bincount` would wait for the host."""
    lanes = 256  # so that few of a GPU's threads add to one number at a time
    lane = torch.arange(pair.truth.numel(), device=pair.truth.device) % lanes

    def count(classes: Tensor, weights: Tensor) -> Tensor:
        table = weights.new_zeros(pair.scores.shape[-1] * lanes)
        return table.index_add_(0, classes.reshape(-1) * lanes + lane, weights.reshape(-1)).view(-1, lanes).sum(1)

    both = count(pair.truth, pair.weights * (pair.guesses == pair.truth))
    return torch.stack([both, count(pair.guesses, pair.weights), count(pair.truth, pair.weights)])


def _overlaps(pair: _Pair, top_k: int) -> Tensor:
    """Each class's intersection, and its union."""
    both, guessed, true = _tallies(pair, top_k)
    return torch.stack([both, guessed + true - both])


def _logistic_loss(pair: _Pair, _: int) -> Tensor:
    output, label = pair.output.reshape(-1), pair.label.reshape(-1)
    return _sum_and_count(-label * _log(output) - (1 - label) * _log(1 - output))


Summing = Callable[[_Pair, int], Tensor]
# By a metric's type, or by the operator of a loss.
_OF_CLASSES: dict[str, Summing] = {
    **dict.fromkeys(("accuracy", "pixel_accuracy"), _accuracy),
    **dict.fromkeys(("cross_entropy", "SoftmaxOutput"), lambda pair, _: pair.cross_entropy),
    **dict.fromkeys(("precision", "recall", "f1", "balanced_accuracy"), _tallies),
    "top_k_accuracy": _top_k,
    "mean_iou": _overlaps,
}
_OF_VALUES: dict[str, Summing] = {
    **dict.fromkeys(("mae", "MAERegressionOutput"), lambda pair, _: _sum_and_count(pair.errors.abs())),
    "mse": lambda pair, _: _sum_and_count(pair.errors.square()),
    "LinearRegressionOutput": lambda pair, _: _sum_and_count(pair.errors.square() / 2),
    "LogisticRegressionOutput": _logistic_loss,
}


def device_sums(
    wanted: Sequence[Wanted], outputs: Mapping[str, Tensor], batch: Mapping[str, Tensor], real: int
) -> dict[str, Tensor]:
    """The float64 sums over the first `real` rows. Measures that only the host knows are left out."""
    rows = len(next(iter(batch.values())))
    pairs: dict[Head, _Pair] = {}
    sums = {}
    for name, kind, head, top_k in wanted:
        kind, output = head.operator if kind == "loss" else kind, outputs[head.output]
        # An output may hold several rows for each sample, or, once reduced over the batch, none of its own.
        if real < rows:
            output = output[: len(output) // rows * real if len(output) % rows == 0 else len(output) * bool(real)]
        if kind == "MakeLoss":
            sums[name] = _sum_and_count(output)
        elif head.label and head.label in batch:
            pair = pairs.setdefault(head, _Pair(head, output, batch[head.label][:real]))
            if kind in _OF_CLASSES and pair.holds_classes:
                sums[name] = _OF_CLASSES[kind](pair, top_k)
            elif kind in _OF_VALUES and output.numel() == pair.label.numel():
                sums[name] = _OF_VALUES[kind](pair, top_k)
    return sums
