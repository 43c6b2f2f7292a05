"""The files that a list names: read, checked against each other, and cached."""

import contextlib
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from iterators.images.decoding import read_image, read_image_bytes
from iterators.images.headers import read_header
from iterators.images.masks import MAX_MASK_VALUE, read_depth, read_mask
from iterators.images.pixel_augment import Size
from iterators.lists.fields import FieldOptions, ListOptions
from mxbase.errors import InputError
from mxbase.files import user_path

_SCAN_THREADS = 4


class SampleFiles:
    """`rows` holds each sample's line number and columns; `fields` are those of a kind that names a file."""

    def __init__(
        self, rows: list[tuple[int, list[str]]], fields: Mapping[str, FieldOptions], options: ListOptions, root: Path
    ) -> None:
        self.list_path = root / user_path(options.path_list)
        self._folder = root / user_path(options.path_root)
        self._rows, self._fields, self._options = rows, fields, options
        self._classes_of_colors = options.classes_of_colors()
        self._cache: dict[int, dict[str, np.ndarray]] = {}
        self._room = options.cache_mb * 2**20 if options.cache else 0
        self._lock = threading.Lock()
        self._class_limits: dict[str, int] = {}
        self._numbers: dict[str, np.ndarray] = {}
        masks = [name for name, field in fields.items() if field.kind == "mask"]
        self._highest = {name: np.zeros(len(rows), np.int32) for name in masks}
        self.pixel_counts = {name: np.zeros(MAX_MASK_VALUE + 1, np.int64) for name in masks}

    def scan(self) -> set[Size]:
        """Check every row, fill `pixel_counts`, and return the sizes met. Past the first row only masks are decoded."""
        self.load(0)  # a file of the wrong kind shows only when it is decoded
        with ThreadPoolExecutor(_SCAN_THREADS) as pool:
            return set(pool.map(self._scan_row, range(len(self._rows))))

    def limit_classes(self, name: str, num_classes: int) -> None:
        """Refuse masks with other values: now if they were scanned, and otherwise when they are read."""
        self._class_limits[name] = num_classes
        if len(wrong := np.flatnonzero(self._highest[name] >= num_classes)):
            with self._blaming_row(wrong[0]):
                self._read(wrong[0], name)

    def renumber(self, name: str, numbers: np.ndarray) -> None:
        """From now on give `numbers[value]` for each value of these masks. A negative number is no class."""
        self._numbers[name] = np.where(numbers < 0, MAX_MASK_VALUE, numbers).astype(np.uint16)
        self._cache.clear()

    def paths(self, samples: np.ndarray) -> list[Path]:
        """Every file of these rows."""
        return [self._path(sample, name) for sample in samples for name in self._fields]

    def load(self, sample: int) -> dict[str, np.ndarray]:
        """A row's decoded files, all of one height and width. Callers must not write to them."""
        if (cached := self._cache.get(sample)) is not None:
            return cached
        with self._blaming_row(sample):
            arrays = {name: self._read(sample, name) for name in self._fields}
            first, *others = arrays
            for name in others:
                if arrays[name].shape[:2] != arrays[first].shape[:2]:
                    (height, width), wanted = arrays[name].shape[:2], arrays[first].shape
                    raise InputError(
                        f"{self._path(sample, name)} is {width}x{height}, but {self._path(sample, first)} is "
                        f"{wanted[1]}x{wanted[0]}; the files of a row must have one size"
                    )
        # Nothing is evicted: when each epoch reads every sample once, no other choice of samples would hit more often.
        with self._lock:
            if (size := sum(array.nbytes for array in arrays.values())) <= self._room and sample not in self._cache:
                self._room -= size
                self._cache[sample] = arrays
        return arrays

    def _scan_row(self, sample: int) -> Size:
        sizes = set()
        with self._blaming_row(sample):
            for name, field in self._fields.items():
                if field.kind != "mask":
                    path = self._path(sample, name)
                    sizes.add(read_header(read_image_bytes(path), str(path))[:2])
                    continue
                mask = self._read(sample, name)
                sizes.add((mask.shape[0], mask.shape[1]))
                counts = np.bincount(mask.ravel())
                present = np.flatnonzero(counts)
                self._highest[name][sample] = present[present != self._options.ignore_label].max(initial=0)
                with self._lock:
                    self.pixel_counts[name][: len(counts)] += counts
        if len(sizes) == 1:
            return sizes.pop()
        # Loading names the files that differ.
        height, width = next(iter(self.load(sample).values())).shape[:2]
        return height, width

    def _read(self, sample: int, name: str) -> np.ndarray:
        path, field = self._path(sample, name), self._fields[name]
        if field.kind == "image":
            return read_image(path, field.channels)
        if field.kind == "depth":
            return read_depth(path)
        mask = read_mask(path, self._classes_of_colors)
        mask = self._numbers[name][mask] if name in self._numbers else mask
        limit, ignored = self._class_limits.get(name), self._options.ignore_label
        if limit and (wrong := (mask >= limit) & (mask != ignored)).any():
            y, x = np.argwhere(wrong)[0]
            raise InputError(
                f"{path}: the value {mask[y, x]} at x={x}, y={y} is neither a class from 0 to {limit - 1} nor "
                f"ignore_label ({ignored}); fix the mask, data.num_classes or ignore_label"
            )
        return mask

    def _path(self, sample: int, name: str) -> Path:
        column = self._fields[name].column
        assert column
        return self._folder / self._rows[sample][1][column - 1]

    @contextlib.contextmanager
    def _blaming_row(self, sample: int) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(f"{self.list_path}:{self._rows[sample][0]}: {error}") from None
