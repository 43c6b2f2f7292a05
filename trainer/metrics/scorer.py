"""Metrics in NumPy. MXNet's own count padding and ignored pixels, and pair outputs with labels by position.

Each keeps plain sums, so that it can be added over workers and saved in the middle of an epoch.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from pydantic import Field, model_validator

from mxbase.errors import InputError, did_you_mean
from mxbase.options import Options
from symbols.graph import Head, Trait

_SMALLEST_PROBABILITY = np.finfo(np.float32).tiny
LOWER_IS_BETTER = ("cross_entropy", "mse", "mae")


class MetricOptions(Options):
    """One entry of `metrics`: a bare type, or a section."""

    type: Literal["accuracy", "top_k_accuracy", "cross_entropy", "pixel_accuracy", "mean_iou", "mse", "mae"] = Field(
        description="What to measure. `mean_iou` also reports `iou/CLASS`."
    )
    name: str | None = Field(None, description="Its name in the results; unset, its type.")
    output: str | None = Field(None, description="The output to score; unset, each loss head that suits the metric.")
    label: str | None = Field(None, description="The label to score against; unset, the one that the head reads.")
    top_k: int = Field(5, ge=1, description="For `top_k_accuracy`: how many guesses count.")

    @model_validator(mode="before")
    @classmethod
    def _bare_type(cls, entry: Any) -> Any:
        return {"type": entry.strip()} if isinstance(entry, str) else entry


DEFAULT_METRICS = (MetricOptions(type="accuracy"), MetricOptions(type="cross_entropy"))


class _Pair:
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
        return _sum_and_count(-_log(self.true_scores))

    @functools.cached_property
    def errors(self) -> np.ndarray:
        if self.output.size != self.label.size:
            raise self._misfit("one value for each output value")
        return self.output.ravel().astype(np.float64) - self.label.ravel()

    def unless_broken(self, sums: np.ndarray) -> np.ndarray:
        """The best of several NaN scores is the first, which would make a plausible accuracy."""
        return sums * np.nan if np.isnan(self.true_scores).any() else sums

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


def _accuracy(pair: _Pair) -> np.ndarray:
    return pair.unless_broken(_sum_and_count(pair.guesses == pair.classes[1]))


def _top_k(pair: _Pair, top_k: int) -> np.ndarray:
    (scores, truth), own = pair.classes, pair.true_scores[:, None]
    # Ties go to the lower class, as with argmax; otherwise a constant output would always be right.
    ahead = (scores > own) | ((scores == own) & (np.arange(scores.shape[1]) < truth[:, None]))
    return pair.unless_broken(_sum_and_count(ahead.sum(axis=1) < top_k))


def _overlaps(pair: _Pair) -> np.ndarray:
    """Each class's intersection, and its union."""
    scores, truth = pair.classes
    count = functools.partial(np.bincount, minlength=scores.shape[1])
    both = count(truth[pair.guesses == truth])
    return pair.unless_broken(np.array([both, count(truth) + count(pair.guesses) - both], np.float64))


def _logistic_loss(pair: _Pair) -> np.ndarray:
    output, label = pair.output.ravel(), pair.label.ravel()
    logs = _log(np.array([output, 1 - output]))
    return _sum_and_count(-label * logs[0] - (1 - label) * logs[1])


Summing = Callable[[_Pair], np.ndarray]
_METRICS: dict[str, Summing] = {
    "accuracy": _accuracy,
    "pixel_accuracy": _accuracy,
    "cross_entropy": lambda pair: pair.cross_entropy,
    "mean_iou": _overlaps,
    "mse": lambda pair: _sum_and_count(pair.errors**2),
    "mae": lambda pair: _sum_and_count(np.abs(pair.errors)),
}
_LOSSES: dict[str, Summing] = {
    "SoftmaxOutput": _METRICS["cross_entropy"],
    "LinearRegressionOutput": lambda pair: _sum_and_count(pair.errors**2 / 2),
    "MAERegressionOutput": _METRICS["mae"],
    "LogisticRegressionOutput": _logistic_loss,
    "MakeLoss": lambda pair: _sum_and_count(pair.output),
}


@dataclass(frozen=True)
class Measure:
    name: str
    kind: str  # a metric's type, or `loss`
    head: Head
    summing: Summing
    top_k: int = 1


class Scorer:
    """Adds batches up into the losses of `heads` and the given metrics."""

    def __init__(
        self,
        metrics: Sequence[MetricOptions],
        heads: Sequence[Head],
        *,
        ignore_label: int | None = None,
        class_names: Sequence[str] = (),
    ) -> None:
        heads = [replace(head, ignore_label=ignore_label) if head.ignore_label is None else head for head in heads]
        self._class_names = class_names
        self._losses = [
            Measure(f"loss/{head.name}", "loss", head, _LOSSES[head.operator])
            for head in heads
            if head.operator in _LOSSES and (head.label or head.operator == "MakeLoss")
        ]
        # The defaults are for classifiers; other models simply go without them.
        optional = tuple(metrics) == DEFAULT_METRICS
        self._metrics = [measure for metric in metrics for measure in _bind(metric, heads, optional)]
        names = [measure.name for measure in self._metrics]
        if clashes := [name for name in names if names.count(name) > 1 or name in ("loss", "samples")]:
            raise InputError(f"the name {clashes[0]} is taken; give the metric another `name`")
        self.measures = self._losses + self._metrics
        self.sums: dict[str, np.ndarray] = {}

    @property
    def directions(self) -> dict[str, bool]:
        """Each result that is known ahead, metrics first, and whether higher is better."""
        metrics = {measure.name: measure.kind not in LOWER_IS_BETTER for measure in self._metrics}
        return {**metrics, **dict.fromkeys(self._loss_names(), False)}

    @property
    def labels(self) -> set[str]:
        """The labels that `add` needs."""
        return {measure.head.label for measure in self.measures if measure.head.label}

    def add(
        self,
        outputs: Mapping[str, np.ndarray],
        labels: Mapping[str, np.ndarray],
        ids: np.ndarray,
        ready: Mapping[str, np.ndarray] | None = None,
    ) -> float:
        """Count the first `len(ids)` rows of a batch, and return their weighted loss.

        `ready` holds the batch's sums of those measures that a device has already added up.
        """
        pairs: dict[tuple[str, str | None], _Pair] = {}
        loss = 0.0
        with np.errstate(all="ignore"):
            for measure in self.measures:
                head, sums = measure.head, ready.get(measure.name) if ready else None
                if (key := (head.output, head.label)) not in pairs and sums is None:
                    rows = len(next(iter((labels or outputs).values())))
                    label = labels[head.label][: len(ids)] if head.label else None
                    pairs[key] = _Pair(head, _real_rows(outputs[head.output], len(ids), rows), label, ids)
                sums = measure.summing(pairs[key]) if sums is None else sums
                self.sums[measure.name] = self.sums.get(measure.name, 0) + sums
                if measure.kind == "loss" and sums[1]:
                    loss += head.weight * sums[0] / sums[1]
        self.sums["samples"] = self.sums.get("samples", np.zeros(1)) + len(ids)
        return float(loss)

    @property
    def samples(self) -> int:
        """How many samples have been counted."""
        return int(self.sums["samples"][0]) if self.sums else 0

    def results(self) -> dict[str, float]:
        """Every metric, then `loss` and, with several losses, each one as `loss/HEAD`. NaN where nothing counted."""
        results: dict[str, float] = {}
        # A metric that was added at a resume may have seen no batch of that epoch.
        sums = {measure.name: self.sums.get(measure.name, np.zeros(2)) for measure in self.measures}
        with np.errstate(all="ignore"):
            means = {name: total / count for name, (total, count) in sums.items()}
        for measure in self._metrics:
            if measure.kind == "mean_iou":
                results.update(
                    self._iou_results(measure.name, np.ravel(means[measure.name]), sums[measure.name][1] != 0)
                )
            else:
                results[measure.name] = float(means[measure.name])
        means["loss"] = sum(measure.head.weight * means[measure.name] for measure in self._losses)
        return {**results, **{name: float(means[name]) for name in self._loss_names()}}

    def _loss_names(self) -> list[str]:
        names = [measure.name for measure in self._losses]
        return ["loss", *names] if len(names) > 1 else ["loss"] * len(names)

    def _iou_results(self, name: str, ious: np.ndarray, present: np.ndarray) -> dict[str, float]:
        """A class that is neither in the truth nor predicted has no IoU, and is left out of the mean."""
        prefix = "iou" if name == "mean_iou" else name
        classes = self._class_names if len(set(self._class_names)) == len(ious) else range(len(ious))
        each = {f"{prefix}/{classes[index]}": float(ious[index]) for index in np.flatnonzero(present)}
        return {name: float(ious[present].mean()) if each else float("nan"), **each}


def _real_rows(output: np.ndarray, real: int, rows: int) -> np.ndarray:
    """An output may hold several rows for each sample, or, once reduced over the batch, none of its own."""
    return output[: len(output) // rows * real] if len(output) % rows == 0 else output[: len(output) * bool(real)]


def _bind(metric: MetricOptions, heads: Sequence[Head], optional: bool) -> list[Measure]:
    described = ", ".join(f"{head.output} (label {head.label})" if head.label else head.output for head in heads)
    if metric.output:
        chosen = [head for head in heads if metric.output in (head.output, head.name)]
        if not chosen:
            hint = did_you_mean(metric.output, [head.output for head in heads])
            raise InputError(f"{metric.type}: there is no output {metric.output}; the outputs are {described}{hint}")
    else:
        suitable = Trait.REGRESSOR if metric.type in ("mse", "mae") else Trait.CLASSIFIER
        chosen = [head for head in heads if head.has(suitable) and head.label]
        chosen = [head for head in chosen if metric.type != "cross_entropy" or head.operator == "SoftmaxOutput"]
        chosen = [head for head in chosen if metric.label in (None, head.label)]
    chosen = [replace(head, label=metric.label or head.label) for head in chosen]
    if not (chosen or optional) or not all(head.label for head in chosen):
        raise InputError(f"{metric.type} needs an `output` and a `label` to score; the outputs are {described}")
    summing = _METRICS.get(metric.type) or functools.partial(_top_k, top_k=metric.top_k)
    name = metric.name or metric.type
    return [
        Measure(f"{name}/{head.name}" if len(chosen) > 1 else name, metric.type, head, summing, metric.top_k)
        for head in chosen
    ]
