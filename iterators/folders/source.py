"""The `image_folder` source: a folder of images for each class, read as it lies."""

import base64
import logging
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from iterators.classes import check_classes, describe_classes
from iterators.fingerprint import SAMPLED_FILES, evenly_spaced, file_ends
from iterators.folders.listing import Listing, as_text, find_parts
from iterators.folders.options import FolderOptions
from iterators.images.batcher import ImageBatcher
from iterators.images.decoding import read_image_bytes
from iterators.images.headers import glance, read_header
from iterators.progress import with_progress
from iterators.sampling import balanced_order
from iterators.source import Batch, DataInfo, Source, SourceContext
from mxbase.errors import InputError
from mxbase.files import user_path
from mxcompat.environment import usable_cores

INPUT, LABEL = "data", "softmax_label"
MOST_CHECKED_FILES = 20_000
_HEAD_BYTES, _TAIL_BYTES = 128 << 10, 2048  # a camera's metadata takes up to 64 kB
_CHECKED_AT_ONCE = 256
_REPORTED_FILES = 10
log = logging.getLogger("mxtrain")


class FolderSource(Source):
    """A sample's id is its file's path from the option `path`."""

    options_type = FolderOptions
    options: FolderOptions

    def __init__(self, options: FolderOptions, context: SourceContext) -> None:
        super().__init__(options, context)
        top = context.root / user_path(options.path)
        training, validation = find_parts(top)
        folder = validation if validation and not context.training else training
        if (key := (folder, options.check_images, options.skip_bad)) not in context.shared:
            context.shared[key] = _list_checked(folder, options)
        self._listing, self._rows, self._keys = context.shared[key]
        self._prefix = b"" if folder == top else os.fsencode(folder.name) + b"/"
        labels, names = self._listing.labels, self._listing.class_names
        if context.training:
            _check_training_classes(self._listing, context.num_classes)
        elif not context.class_names and len(names) != (context.num_classes or len(names)):
            raise InputError(
                f"{folder} has {len(names)} classes, and the training data has {context.num_classes} without names, "
                "so they cannot be matched; give data.train its class_names"
            )
        held_out = self._take_own_side() if context.split and not validation else ""
        if not context.training:
            # The probe and the projector take the first samples, which should not all be of one class.
            self._rows = self._rows[np.argsort(self._keys[self._rows], kind="stable")]
        classes = describe_classes(labels, context, (), names, folder, rows=self._rows)
        self._labels = classes.renumbered(labels[self._rows]).astype(np.float32)
        self._steps = options.preprocessing(context.inherited, folder)
        self._batcher = ImageBatcher(options, self._steps, self._read)
        self.info = DataInfo(
            inputs={INPUT: self._steps.input_shape},
            labels={LABEL: ()},
            samples=len(self._rows),
            preprocessing={INPUT: self._steps},
            held_out="" if context.training else held_out,
            **classes.fields,
        )

    def content(self) -> Iterator[bytes | np.ndarray]:
        sampled = self._rows[evenly_spaced(len(self._rows), SAMPLED_FILES)]
        yield from (self._labels, self._keys[self._rows])
        yield from file_ends(map(self._listing.path, sampled))

    def batches(self, epoch: int, start: int = 0) -> Iterator[Batch]:
        options, context = self.options, self.context
        if options.class_balance and context.training:
            plan = context.deal(balanced_order(self._labels, options.class_balance, context.seed, epoch))
        else:
            plan = context.plan(self.info.samples, epoch, context.shuffles(options.shuffle))
        images = self._batcher.batches([rows for rows, _ in plan], start, context, context.seed, epoch)
        for data, (rows, count) in zip(images, plan[start:], strict=True):
            ids = np.array([as_text(self._prefix + self._listing.name(row)) for row in self._rows[rows[:count]]], str)
            yield Batch({INPUT: self._steps.laid_out(data)}, {LABEL: self._labels[rows]}, ids)

    def check_labels(self, label: str, num_classes: int) -> None:
        check_classes(self._labels, num_classes, lambda row: str(self._listing.path(self._rows[row])))

    def _take_own_side(self) -> str:
        """Keep the rows on this source's side of the split, and return `DataInfo.held_out`."""
        context, folder, keys = self.context, self._listing.folder, self._keys[self._rows]
        assert context.split
        if context.held_out:
            held = np.isin(keys, np.frombuffer(base64.b64decode(context.held_out), keys.dtype))
            if not held.any():
                raise InputError(f"{folder} has none of the files that the run held out; put them back")
        else:
            held = context.split.held_out(self._listing.labels[self._rows], keys, folder)
        self._rows = self._rows[held != context.training]
        return base64.b64encode(keys[held].tobytes()).decode()

    def _read(self, rows: np.ndarray) -> Iterator[tuple[bytes, str]]:
        for path in map(self._listing.path, self._rows[rows].tolist()):
            yield read_image_bytes(path), str(path)


def _check_training_classes(listing: Listing, num_classes: int | None) -> None:
    folder, names = listing.folder, listing.class_names
    if len(names) == 1:
        raise InputError(
            f"{folder} has only one class folder, {names[0]}; a classifier needs two or more, so add another, "
            "or name that folder if the classes are inside it"
        )
    if len(names) != (num_classes or len(names)):
        raise InputError(f"{folder} has {len(names)} class folders, but data.num_classes is {num_classes}; remove that")
    for label, name in enumerate(names):
        if name.lower() == "train" and listing.name(int(np.searchsorted(listing.labels, label))).count(b"/") > 1:
            log.warning("%s: %s counts as a class; if it holds the classes, name it as the folder", folder, name)


def _list_checked(folder: Path, options: FolderOptions) -> tuple[Listing, np.ndarray, np.ndarray]:
    """The listing, its rows that are usable, and each row's key."""
    listing = Listing(folder)
    count = len(listing.labels)
    faults: dict[int, str] = {}
    if options.skip_bad or (count <= MOST_CHECKED_FILES if options.check_images is None else options.check_images):

        def check(first: int) -> None:
            for row in range(first, min(first + _CHECKED_AT_ONCE, count)):
                try:
                    _check_file(listing.path(row))
                except InputError as error:
                    faults[row] = str(error)

        firsts = range(0, count, _CHECKED_AT_ONCE)
        with ThreadPoolExecutor(usable_cores()) as pool:
            list(with_progress(pool.map(check, firsts), f"Checking {folder.name}", len(firsts)))
    if faults:
        first_few = "".join(f"\n  {faults[row]}" for row in sorted(faults)[:_REPORTED_FILES])
        summary = f"{folder}: {len(faults):,} of {count:,} images cannot be read"
        if not options.skip_bad or len(faults) == count:
            raise InputError(f"{summary} (the option skip_bad: true leaves such files out):{first_few}")
        log.warning("%s, and are left out:%s", summary, first_few)
    return listing, np.delete(np.arange(count), list(faults)), listing.keys()


def _check_file(path: Path) -> None:
    """From the file's two ends where they suffice, since photos are large."""
    try:
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
            file.seek(max(os.fstat(file.fileno()).st_size - _TAIL_BYTES, 0))
            if glance(head, file.read()):
                return
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; replace or remove it") from None
    read_header(read_image_bytes(path), str(path))
