"""Folders of images into lists, and lists into record files."""

import csv
import io
import logging
import random
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import cv2

from iterators.classes import CLASSES_FILE, find_classes_file, read_class_names
from iterators.images.decoding import (
    decode_image,
    decode_stored,
    find_images,
    for_mxnet,
    read_image_bytes,
    swap_red_and_blue,
)
from iterators.images.preprocessing import Preprocessing
from iterators.lists.rows import ListRow, parse_image_row, read_rows
from iterators.progress import with_progress
from iterators.records.recordio import writing_records
from mxbase.errors import InputError
from mxbase.files import write_whole

_ROWS_A_THREAD = 32  # how many encoded images wait in memory
log = logging.getLogger("mxtrain")


@dataclass(frozen=True)
class Encoding:
    """What happens to an image on its way into a record."""

    pass_through: bool = False
    center_crop: bool = False
    resize: int = 0
    color: int = cv2.IMREAD_COLOR
    suffix: str = ".jpg"
    quality: int = 95

    def encode(self, path: Path) -> bytes:
        """The bytes to store for an image file, which is decoded in any case to prove that it can be."""
        content = read_image_bytes(path)
        if self.color == cv2.IMREAD_UNCHANGED:
            image = decode_stored(content, str(path))
        else:
            image = swap_red_and_blue(decode_image(content, 3 if self.color else 1, str(path)))
        if self.pass_through:
            return for_mxnet(content, str(path))
        if self.center_crop:
            edge = min(image.shape[:2])
            top, left = (image.shape[0] - edge) // 2, (image.shape[1] - edge) // 2
            image = image[top : top + edge, left : left + edge]
        image = Preprocessing((1, 1, 1), resize=self.resize, fit="whole").before_crop(image)
        jpeg = self.suffix == ".jpg"
        if jpeg and (image.shape[2] == 4 or image.itemsize > 1):
            raise InputError(f"{path}: JPEG cannot hold its alpha channel or 16-bit values; use --encoding .png")
        if image.dtype.kind == "f":
            raise InputError(f"{path}: a record cannot hold its 32-bit values; save it with 8 or 16 bits")
        level = (
            [cv2.IMWRITE_JPEG_QUALITY, self.quality] if jpeg else [cv2.IMWRITE_PNG_COMPRESSION, min(self.quality, 9)]
        )
        encoded, result = cv2.imencode(self.suffix, image, level)
        if not encoded:
            raise InputError(f"{path}: the image cannot be stored as {self.suffix}; scale it down with --resize")
        return result.tobytes()


def make_lists(
    prefix: Path,
    root: Path,
    suffixes: tuple[str, ...],
    *,
    recursive: bool,
    shuffle: bool,
    seed: int,
    chunks: int,
    train_ratio: float,
    test_ratio: float,
) -> dict[Path, int]:
    """Write the lists of the images under `root`, where each folder is a class. Returns each list's length."""
    paths = [path.relative_to(root) for path in find_images(root, suffixes, recursive=recursive)]
    if not paths:
        hint = "see --exts" if recursive else "add --recursive if they are in class folders"
        raise InputError(f"{root}: there are no {', '.join(suffixes)} images; {hint}")
    for path in paths:
        if (name := str(path)) != name.strip() or any(c in "\t\r\n\\" or "\ud800" <= c <= "\udfff" for c in name):
            raise InputError(f"{str(root / path)!r}: a list cannot hold this name; rename the file")
    prefix.parent.mkdir(parents=True, exist_ok=True)
    folders = list(dict.fromkeys(path.parent.as_posix() for path in paths))
    labels = {name: label for label, name in enumerate(folders if folders == ["."] else _name_classes(prefix, folders))}
    rows = [(index, f"{labels[path.parent.as_posix()]:f}", path.as_posix()) for index, path in enumerate(paths)]
    if shuffle:
        random.Random(seed).shuffle(rows)
    lengths = {}
    for number in range(chunks):
        chunk = rows[len(rows) * number // chunks : len(rows) * (number + 1) // chunks]
        for ending, part in _split(chunk, train_ratio, test_ratio).items():
            path = prefix.with_name(f"{prefix.name}{f'_{number}' if chunks > 1 else ''}{ending}.lst")
            if not part:
                log.warning("%s: its share of %d images is none, so it is not written", path, len(chunk))
                continue
            text = io.StringIO()
            csv.writer(text, delimiter="\t", lineterminator="\n").writerows(part)
            write_whole(path, text.getvalue())
            lengths[path] = len(part)
    return lengths


def find_lists(prefix: Path) -> list[Path]:
    """The lists in the folder `prefix`, or else those whose path starts with it."""
    for folder, start in ((prefix, ""), (prefix.parent, prefix.name)):
        if lists := sorted(path for path in folder.glob("*.[lL][sS][tT]") if path.name.startswith(start)):
            return lists
    raise InputError(f"there is no list {prefix}*.lst; make one first with --list")


def pack_list(
    path: Path, root: Path, encoding: Encoding, *, all_labels: bool, skip_bad: bool, threads: int
) -> tuple[int, int]:
    """Write the `.rec` and `.idx` beside a list. Returns how many rows were packed and how many skipped."""

    def reject(error: InputError) -> None:
        if not skip_bad:
            raise InputError(f"{error} (--skip-bad leaves such rows out)") from None
        log.warning("skipped %s", error)

    lines = read_rows(path)
    rows: dict[int, ListRow] = {}
    for line, fields in lines:
        try:
            row = parse_image_row(path, line, fields)
            if (first := rows.setdefault(row.index, row)) is not row:
                raise InputError(f"{path}:{line}: the index {row.index} is already on line {first.line}; renumber it")
        except InputError as error:
            reject(error)
    if not all_labels and any(len(row.labels) > 1 for row in rows.values()):
        log.warning("%s has several labels a row and only the first is packed; --pack-label packs them all", path)
    with writing_records(path.with_suffix(".rec")) as writer:
        for row, image in with_progress(_encoded(list(rows.values()), root, encoding, threads), path.name, len(rows)):
            if isinstance(image, InputError):
                reject(InputError(f"{path}:{row.line}: {image}"))
            else:
                writer.write(row.index, row.labels if all_labels else row.labels[:1], image)
        if not writer.count:
            raise InputError(f"{path}: {'every row is bad' if lines else 'the list is empty'}; fix or remove it")
    return writer.count, len(lines) - writer.count


def _encoded(
    rows: Sequence[ListRow], root: Path, encoding: Encoding, threads: int
) -> Iterator[tuple[ListRow, bytes | InputError]]:
    def encode(row: ListRow) -> tuple[ListRow, bytes | InputError]:
        try:
            return row, encoding.encode(root / row.path)
        except InputError as error:
            return row, error

    with ThreadPoolExecutor(threads) as pool:
        for first in range(0, len(rows), _ROWS_A_THREAD * threads):
            yield from pool.map(encode, rows[first : first + _ROWS_A_THREAD * threads])


def _name_classes(prefix: Path, folders: list[str]) -> Sequence[str]:
    """Class names in label order. Earlier names are kept, so a set that lacks a class does not shift the rest."""
    path = find_classes_file(prefix)
    if path and set(folders) <= set(known := read_class_names(path)):
        log.info("Classes are numbered as in %s", path)
        return known
    if path:
        log.warning("%s does not name all of these classes, so their labels do not match its order", path)
    path = prefix.with_name(f"{prefix.name}_{CLASSES_FILE}" if path else CLASSES_FILE)
    write_whole(path, "".join(f"{folder}\n" for folder in folders))
    log.info("%s: %d classes", path, len(folders))
    return folders


def _split(rows: list, train_ratio: float, test_ratio: float) -> dict[str, list]:
    if train_ratio == 1 and not test_ratio:
        return {"": rows}
    # MXNet's own script truncates, which drops rows when the two ratios add up to 1.
    test_end, train_end = round(len(rows) * test_ratio), round(len(rows) * (test_ratio + train_ratio))
    parts = {
        "_train": (rows[test_end:train_end], train_ratio),
        "_val": (rows[train_end:], round(1 - train_ratio - test_ratio, 9)),
        "_test": (rows[:test_end], test_ratio),
    }
    return {ending: part for ending, (part, ratio) in parts.items() if ratio > 0}
