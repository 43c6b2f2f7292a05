"""Users' own metrics, named as `file.py:Class`."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mxbase.errors import InputError
from mxbase.usercode import blaming, call_with_options, load_reference


class Metric:
    """A metric of your own. It keeps no state: the trainer adds its sums up over batches, workers and resumes."""

    higher_is_better = True
    # Defaults for the config's keys of these names. With several names, `sums` is given a list of arrays.
    output: str | Sequence[str] | None = None
    label: str | Sequence[str] | None = None

    def sums(self, output: Any, label: Any) -> Any:
        """Numbers to add up, of the same shape for every batch. The arrays hold real samples only."""
        raise NotImplementedError("a Metric needs a method sums(self, output, label)")

    def result(self, sums: np.ndarray) -> float:
        """The metric, from an epoch's sums."""
        total, count = sums
        return float(total / count)

    def details(self, sums: np.ndarray) -> Mapping[str, float]:
        """Further results, such as one for each class, which are reported as `NAME/KEY`."""
        return {}


class UserMetric:
    """A user's `Metric`, whose faults become messages."""

    def __init__(self, reference: str, options: Mapping[str, Any], offered: Mapping[str, Any]) -> None:
        metric_class = load_reference(reference)
        if not (isinstance(metric_class, type) and issubclass(metric_class, Metric)):
            raise InputError(f"{reference} must be a subclass of trainer.metrics.Metric")
        self.reference = reference
        self.metric: Metric = call_with_options(reference, metric_class, options, offered)
        self.name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", metric_class.__name__).lower()
        # The file may move; what it says decides the sums.
        source = Path(reference.rpartition(":")[0]).read_bytes()
        self.identity = f"{metric_class.__name__} {hashlib.sha256(source).hexdigest()[:16]} {sorted(options.items())}"

    def sums(self, output: Any, label: Any, so_far: np.ndarray | None) -> np.ndarray:
        with blaming(self.reference):
            returned = self.metric.sums(output, label)
        try:
            sums = np.array(returned, ndmin=1).astype(np.float64, casting="same_kind")
        except (TypeError, ValueError):
            raise InputError(
                f"{self.reference}: sums() returned {returned!r:.60}; return numbers, such as (right, counted)"
            ) from None
        if type(self.metric).result is Metric.result and sums.shape != (2,):
            raise InputError(
                f"{self.reference}: sums() returned {sums.size} value(s); return (total, count), or define result()"
            )
        if so_far is not None and so_far.ndim and sums.shape != so_far.shape:
            raise InputError(
                f"{self.reference}: sums() returned shape {sums.shape} after {so_far.shape}, which cannot be added; "
                "return the same shape for every batch"
            )
        return sums

    def results(self, name: str, sums: np.ndarray) -> dict[str, float]:
        with blaming(self.reference):
            details = {f"{name}/{key}": float(value) for key, value in self.metric.details(sums.copy()).items()}
            return {name: float(self.metric.result(sums.copy())), **details}
