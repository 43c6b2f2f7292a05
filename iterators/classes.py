"""Class labels: how many there are, what they are called, and whether they are valid."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from iterators.source import SourceContext
from mxbase.errors import InputError
from mxbase.files import read_text, user_path

CLASSES_FILE = "classes.txt"
MAX_CLASSES = 1 << 24  # float32 labels cannot tell larger neighbours apart
_MAX_COUNTED_CLASSES = 100_000  # whole-numbered regression targets look like millions of classes
_MAX_NAMES_BYTES = 64 << 20


def read_class_names(path: Path) -> tuple[str, ...]:
    """One name a line, in the order of the labels."""
    return tuple(name for line in read_text(path, _MAX_NAMES_BYTES).split("\n") if (name := line.strip()))


def find_classes_file(path: Path) -> Path | None:
    """The class names beside a list or record file: `pets_classes.txt` for `pets_train.rec`, else `classes.txt`."""
    words = path.name.removesuffix(".rec").split("_")
    names = ("_".join([*words[:count], CLASSES_FILE]) for count in range(len(words), -1, -1))
    return next((path.with_name(name) for name in names if path.with_name(name).is_file()), None)


def describe_classes(
    labels: np.ndarray,
    context: SourceContext,
    given: Sequence[str],
    kept: Sequence[str],
    ignore_label: int | None = None,
) -> dict[str, Any]:
    """The class fields of a `DataInfo`. `given` is the `class_names` option; `kept` are the names with the data."""
    values, counts = np.unique(labels, return_counts=True)
    valid = _are_classes(values, MAX_CLASSES) & (values != ignore_label)
    values, counts = values[valid].astype(np.int64), counts[valid]
    num_classes = context.num_classes or int(values.max(initial=0)) + 1
    if len(given) == 1 and given[0].lower().endswith(".txt"):
        given = read_class_names(context.root / user_path(given[0]))
    if given and len(given) < num_classes:
        raise InputError(f"class_names has {len(given)} names, but there are {num_classes} classes; name each one")
    names = given or kept
    known = values < num_classes
    counted = num_classes <= _MAX_COUNTED_CLASSES
    class_counts = np.bincount(values[known], counts[known], num_classes).astype(np.int64).tolist() if counted else ()
    return {
        "num_classes": num_classes,
        "class_names": tuple(names[:num_classes]) if len(names) >= num_classes else (),
        "class_counts": tuple(class_counts),
    }


def check_classes(
    labels: np.ndarray, num_classes: int, name_sample: Callable[[int], str], ignore_label: int | None = None
) -> None:
    """Raise `InputError` naming the first sample whose label is not a whole number in [0, num_classes)."""
    wrong = ~_are_classes(labels, num_classes)
    if ignore_label is not None:
        wrong &= labels != ignore_label
    if wrong.any():
        samples = np.flatnonzero(wrong.reshape(len(labels), -1).any(axis=1))
        raise InputError(
            f"{name_sample(int(samples[0]))} has the label {float(labels.flat[wrong.argmax()]):g}, but with "
            f"{num_classes} classes a label is a whole number from 0 to {num_classes - 1} "
            f"({len(samples):,} of {len(labels):,} samples are wrong); fix the labels or data.num_classes"
        )


def _are_classes(values: np.ndarray, num_classes: int) -> np.ndarray:
    in_range = (values >= 0) & (values < num_classes)
    return in_range & (values == np.floor(values)) if values.dtype.kind == "f" else in_range
