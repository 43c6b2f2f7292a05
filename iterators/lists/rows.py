"""Tab-separated lists, as users save them."""

import csv
import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from mxbase.errors import InputError

MAX_LIST_BYTES = 1 << 30
MAX_ROW_CHARACTERS = 100_000
MAX_INDEX = 2**63 - 1
MAX_LABEL = 3.4e38  # labels are stored as float32
_LAYOUT = "a row is index<TAB>label<TAB>path"


class ListRow(NamedTuple):
    """One image of a `.lst` file."""

    line: int
    index: int  # type: ignore[assignment]
    labels: tuple[float, ...]
    path: str  # absolute, or relative to the folder of images


def read_rows(path: Path) -> list[tuple[int, list[str]]]:
    """The line number and fields of each row that is not blank, without stray spaces and with `/` for `\\`."""
    return list(iter_rows(path))


def iter_rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    """`read_rows`, one row in memory at a time."""
    for line, text in _lines(path):
        # Spreadsheets put quotes around some fields. Parsing line by line keeps a stray quote from swallowing rows.
        cells = next(csv.reader([text.rstrip()], delimiter="\t", skipinitialspace=True))
        fields = [cell.strip().replace("\\", "/") for cell in cells]
        while fields and not fields[-1]:
            fields.pop()
        if fields:
            yield line, fields


def read_image_list(path: Path) -> list[ListRow]:
    """The rows of a `.lst` file: an index, one or more labels, and a path."""
    rows = [parse_image_row(path, line, fields) for line, fields in iter_rows(path)]
    if not rows:
        raise InputError(f"{path}: the list is empty; {_LAYOUT}")
    return rows


def parse_image_row(path: Path, line: int, fields: list[str]) -> ListRow:
    """One row of `read_rows` as a row of a `.lst` file."""
    if len(fields) < 3:
        found = "no tab" if len(fields) == 1 else "only 2 fields"
        raise InputError(f"{path}:{line}: found {found} in {' '.join(fields)[:80]!r}; {_LAYOUT}")
    index = fields[0].removesuffix(".0")
    if not (index.isdecimal() and len(index) < 20 and int(index) <= MAX_INDEX):
        raise InputError(
            f"{path}:{line}: the index {fields[0][:40]!r} is not a whole number from 0 up; {_LAYOUT}, with no header"
        )
    return ListRow(line, int(index), tuple(_label(path, line, text) for text in fields[1:-1]), fields[-1])


def _label(path: Path, line: int, text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not abs(value) <= MAX_LABEL:
        raise InputError(f"{path}:{line}: the label {text[:40]!r} is not a number such as 3 or 0.25; {_LAYOUT}")
    return value


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    try:
        if (size := path.stat().st_size) > MAX_LIST_BYTES:
            raise InputError(f"{path}: {size:,} bytes is over the limit of {MAX_LIST_BYTES:,}; is it the right file?")
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            for line, text in enumerate(iter(lambda: file.readline(MAX_ROW_CHARACTERS + 1), ""), start=1):
                if "\0" in text or "\N{REPLACEMENT CHARACTER}" in text:
                    raise InputError(f"{path}:{line}: this is not UTF-8 text; save the file as UTF-8")
                if len(text) > MAX_ROW_CHARACTERS:
                    raise InputError(f"{path}:{line}: the row is over the limit of {MAX_ROW_CHARACTERS:,} characters")
                yield line, text
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check the path") from None
