"""Walks through images, folders, lists and records in order, without decoding anything."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from iterators.images.decoding import IMAGE_SUFFIXES, find_images
from iterators.lists.rows import iter_rows, parse_image_row
from iterators.records.recordio import name_record, read_records
from mxbase.errors import InputError
from mxbase.files import user_path

Input = str | Path | np.ndarray
_ROWS_TO_FIND_ROOT = 100  # the first few images may be missing


@dataclass(frozen=True)
class Item:
    """One sample as it was found: an encoded image, or arrays by input name."""

    id: str  # an image's path as given or listed, a record's id, or an array's row number
    where: str  # how errors name it
    image: Any = None  # a Path, or encoded bytes
    pixels: dict[str, np.ndarray] = field(default_factory=dict)  # decoded images, height x width x channels
    arrays: dict[str, np.ndarray] = field(default_factory=dict)  # fed as they are
    label: Any = None  # numbers, a mask's Path, arrays by label name, or the names of the folders above an image
    source: Path | None = None  # the list, record file or .npz, which may say what its class numbers mean


def read_items(
    inputs: Input | Sequence[Input], root: str | Path | None, read_arrays: Callable[[Any], Iterator[Item]]
) -> Iterator[Item]:
    """Every sample of every input. `read_arrays` takes those that are arrays, `.npy` or `.npz`."""
    sources = as_sources(inputs)
    for position, source in enumerate(sources):
        if isinstance(source, np.ndarray) or source.suffix.lower() in (".npy", ".npz"):
            numbered = read_arrays(source)
        elif source.suffix.lower() == ".rec":
            numbered = _records(source)
        else:
            yield from _files(source, root)
            continue
        # Numbers alone would not tell one input's rows from another's.
        name = position if isinstance(source, np.ndarray) else source
        yield from numbered if len(sources) == 1 else (replace(item, id=f"{name}:{item.id}") for item in numbered)


def as_sources(inputs: Input | Sequence[Input]) -> list[Any]:
    """The inputs as arrays and paths that exist, so that a slip in the last is found before work on the first."""
    listed = [inputs] if isinstance(inputs, str | Path | np.ndarray) else list(inputs)
    sources = [each if isinstance(each, np.ndarray) else user_path(each) for each in listed]
    if not sources:
        raise InputError("there are no inputs; name images, a folder, a .lst, a .rec, a .npy or an .npz")
    for source in sources:
        if isinstance(source, Path) and not source.exists():
            raise InputError(f"{source}: there is no such file or folder")
    return sources


def is_list(source: Any) -> bool:
    return isinstance(source, Path) and source.suffix.lower() in (".lst", ".txt", ".tsv") and source.is_file()


def _records(path: Path) -> Iterator[Item]:
    for record in read_records(path):
        where = name_record(path, record.number, record.id)
        yield Item(str(record.id), where, record.image, label=record.labels, source=path)


def _files(path: Path, root: str | Path | None) -> Iterator[Item]:
    if is_list(path):
        yield from _listed(path, root)
    elif not path.is_dir():
        yield Item(str(path), str(path), path)
    elif images := find_images(path):
        for image in images:
            yield Item(str(image), str(image), image, label="/".join(image.relative_to(path).parts[:-1]) or None)
    else:
        raise InputError(f"{path} holds no images; if it holds a .rec, .lst or .npz file, name that")


def _listed(path: Path, root: str | Path | None) -> Iterator[Item]:
    rows = ((line, *_image_and_label(path, line, fields)) for line, fields in iter_rows(path))
    if not (start := list(itertools.islice(rows, _ROWS_TO_FIND_ROOT))):
        raise InputError(f"{path}: the list is empty")
    folders = [user_path(root)] if root else [path.parent, Path()]
    folder = next((folder for row in start for folder in folders if (folder / row[1]).is_file()), None)
    if folder is None:
        line, image, label = start[0]
        fix = "name the images' folder with --root" if label else "separate fields with tabs, and check --root"
        raise InputError(f"{path}:{line}: there is no image {folders[0] / image}; {fix}")
    for line, image, label in itertools.chain(start, rows):
        truth = folder / label if isinstance(label, str) else label
        yield Item(image, f"{path}:{line}", folder / image, label=truth, source=path)


def _image_and_label(path: Path, line: int, fields: list[str]) -> tuple[str, Any]:
    """A row is `index, labels..., image`, or after an optional index an image and perhaps its mask."""
    paths = fields[1:] if fields[0].removesuffix(".0").isdecimal() else fields
    if len(paths) in (1, 2) and all(name.lower().endswith(IMAGE_SUFFIXES) for name in paths):
        return paths[0], paths[1] if len(paths) == 2 else None
    row = parse_image_row(path, line, fields)
    return row.path, row.labels
