"""Class labels: how many there are, what they are called, and whether they are valid."""

import logging
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from iterators.source import SourceContext
from mxbase.errors import InputError, did_you_mean
from mxbase.files import read_text, user_path

CLASSES_FILE = "classes.txt"
MAX_CLASSES = 1 << 24  # float32 labels cannot tell larger neighbours apart
_MAX_COUNTED_CLASSES = 100_000  # whole-numbered regression targets look like millions of classes
_MAX_NAMES_BYTES = 64 << 20
log = logging.getLogger("mxtrain")


class Classes(NamedTuple):
    """A source's classes."""

    fields: dict[str, Any]  # of its `DataInfo`
    numbers: np.ndarray | None = None  # training's label for each of its own, if they differ

    def renumbered(self, labels: np.ndarray) -> np.ndarray:
        """Labels as training numbers them. What is no class stays as it is."""
        if self.numbers is None:
            return labels
        known = _are_classes(labels, len(self.numbers))
        renumbered = labels.astype(np.promote_types(labels.dtype, np.min_scalar_type(self.numbers.max())))
        renumbered[known] = self.numbers[labels[known].astype(np.int64)]
        return renumbered


def read_class_names(path: Path, num_classes: int | None = None) -> tuple[str, ...]:
    """One name a line, in the order of the labels."""
    if "\0" in (text := read_text(path, _MAX_NAMES_BYTES)):
        raise InputError(f"{path}: this is not UTF-8 text (UTF-16, perhaps); save the file as UTF-8")
    names = tuple(name for line in text.split("\n") if (name := line.strip()))
    if num_classes and len(names) == num_classes + 1:
        log.warning(
            "%s has %d names for %d classes; if the first, %r, is a header, remove it, or every name is off by one",
            *(path, len(names), num_classes, names[0]),
        )
    return names


def match_classes(theirs: Sequence[str], ours: Sequence[str], where: object) -> np.ndarray:
    """For each of their labels, our label of the same name, or -1. Names that are all unknown keep their numbers."""
    numbers = _numbers_by_name(theirs, ours)
    if (numbers >= 0).any():
        return numbers
    if theirs and ours:
        log.warning(
            "%s: none of its classes (%r, ...) is one of the model's (%r, ...), so labels are taken by their numbers",
            *(where, theirs[0], ours[0]),
        )
    return np.arange(len(theirs))


def find_classes_file(path: Path) -> Path | None:
    """The class names beside a list or record file: `pets_classes.txt` for `pets_train.rec`, else `classes.txt`."""
    words = path.name.removesuffix(".rec").split("_")
    names = ("_".join([*words[:count], CLASSES_FILE]) for count in range(len(words), -1, -1))
    return next((path.with_name(name) for name in names if path.with_name(name).is_file()), None)


def describe_classes(
    labels: np.ndarray,
    context: SourceContext,
    given: Sequence[str],
    kept: Sequence[str] | Path,
    where: object,
    *,
    ignore_label: int | None = None,
    rows: np.ndarray | None = None,
    renumber: bool = True,
) -> Classes:
    """`given` is the `class_names` option, and `kept` are the names with the data. Only `rows` are counted."""
    values, counts = _count(labels, ignore_label)
    num_classes = context.num_classes or int(values.max(initial=0)) + 1
    if rows is not None:
        values, counts = _count(labels[rows], ignore_label)
    names = given or kept
    if len(given) == 1 and given[0].lower().endswith(".txt"):
        names = context.root / user_path(given[0])
    if isinstance(names, Path):
        names = read_class_names(names, None if context.class_names else num_classes)
    numbers = _renumbering(names, context.class_names, values, ignore_label, where) if renumber else None
    if numbers is not None:
        names, values = context.class_names, numbers[values]
    if given and len(names) < num_classes:
        raise InputError(f"class_names has {len(names)} names, but there are {num_classes} classes; name each one")
    known = values < num_classes
    counted = num_classes <= _MAX_COUNTED_CLASSES
    class_counts = np.bincount(values[known], counts[known], num_classes).astype(np.int64).tolist() if counted else ()
    fields = {
        "num_classes": num_classes,
        "class_names": tuple(names[:num_classes]) if len(names) >= num_classes else (),
        "class_counts": tuple(class_counts),
    }
    return Classes(fields, numbers)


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


def _count(labels: np.ndarray, ignore_label: int | None) -> tuple[np.ndarray, np.ndarray]:
    values, counts = np.unique(labels, return_counts=True)
    valid = _are_classes(values, MAX_CLASSES) & (values != ignore_label)
    return values[valid].astype(np.int64), counts[valid]


def _numbers_by_name(theirs: Sequence[str], ours: Sequence[str]) -> np.ndarray:
    theirs, ours = ([unicodedata.normalize("NFC", name) for name in names] for names in (theirs, ours))
    numbers = {name: number for number, name in enumerate(ours)}
    # A name may be there twice, as ImageNet's crane is, so one that stands in the same place stays there.
    return np.array([n if ours[n : n + 1] == [name] else numbers.get(name, -1) for n, name in enumerate(theirs)], int)


def _renumbering(
    names: Sequence[str], trained: Sequence[str], used: np.ndarray, ignore_label: int | None, where: object
) -> np.ndarray | None:
    """Training's label for each of validation's, or None where there is nothing to go by or nothing to change."""
    if not trained or len(names) <= used.max(initial=0) or tuple(names[: len(trained)]) == tuple(trained):
        return None
    numbers = _numbers_by_name(names, trained)
    if unknown := [names[label] for label in used[numbers[used] < 0]]:
        hint = did_you_mean(unknown[0], trained) or "; give data.train and data.val the same classes"
        raise InputError(f"{where}: the class {unknown[0]!r} is not one of training's{hint}")
    if ignore_label in range(len(numbers)):
        numbers[ignore_label] = ignore_label
    return numbers
