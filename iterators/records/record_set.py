"""One or more checked `.rec` files, with their records numbered from 0 and readable in any order."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from iterators.records.recordio import FRAME, MAGIC, MAX_PAYLOAD, Record, name_record, open_records, read_record
from iterators.records.scan import scan_records
from mxbase.errors import InputError


class RecordSet:
    """`ids`, `labels`, `shapes` and `lengths` have a row a record; see `Scan`."""

    def __init__(self, paths: Sequence[Path], index: Path | None = None, *, decode: bool = False) -> None:
        self.paths = [file for path in paths for file in _record_files(path)]
        if index and len(self.paths) > 1:
            raise InputError(f"{index}: one index cannot describe {len(self.paths)} files; leave path_imgidx out")
        scans = [scan_records(path, index, decode=decode) for path in self.paths]
        if len({scan.labels.shape[1] for scan in scans}) > 1:
            raise InputError(f"{', '.join(map(str, self.paths))} differ in labels a record; pack them alike")
        self._firsts = np.cumsum([0, *(len(scan.ids) for scan in scans)])
        self._offsets = np.concatenate([scan.offsets[:-1] for scan in scans])
        self.lengths = np.concatenate([np.diff(scan.offsets) for scan in scans])
        self.ids = np.concatenate([scan.ids for scan in scans])
        self.labels = np.concatenate([scan.labels for scan in scans])
        self.shapes = np.concatenate([scan.shapes for scan in scans])

    def __len__(self) -> int:
        return len(self.ids)

    def name(self, row: int) -> str:
        """The file and record, for an error."""
        file = self._file_of(row)
        return name_record(self.paths[file], row - self._firsts[file], self.ids[row])

    def read(self, rows: np.ndarray) -> Iterator[tuple[Record, str]]:
        """The records at `rows`, each with its name."""
        with contextlib.ExitStack() as stack:
            files = [stack.enter_context(open_records(path)) for path in self.paths]
            for file, row, offset, length in self._places(rows):
                path, number = self.paths[file], row - int(self._firsts[file])
                record, _ = read_record(files[file], path, number, offset, offset + length)
                yield record, name_record(path, number, record.id)

    def copy(self, rows: np.ndarray) -> bytes:
        """The content of a `.rec` file that holds the records at `rows`, in that order."""
        with contextlib.ExitStack() as stack:
            files = [stack.enter_context(open_records(path)).fileno() for path in self.paths]
            content = b"".join(
                [os.pread(files[file], length, offset) for file, _, offset, length in self._places(rows)]
            )
        if not _framed_as_expected(content, self.lengths[rows]):
            raise InputError(f"{', '.join(map(str, self.paths))} changed while in use; resume or start the run again")
        return content

    def _file_of(self, rows: np.ndarray | int) -> np.ndarray:
        return np.asarray(np.searchsorted(self._firsts, rows, side="right") - 1)

    def _places(self, rows: np.ndarray) -> Iterator[tuple[int, int, int, int]]:
        columns = (self._file_of(rows), rows, self._offsets[rows], self.lengths[rows])
        return zip(*(column.tolist() for column in columns), strict=True)


def _record_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if not (files := sorted(file for file in path.glob("*.rec") if not file.name.startswith("."))):
        raise InputError(f"{path}: the folder has no .rec file; make one with `mxtrain im2rec`")
    return files


def _framed_as_expected(content: bytes, lengths: np.ndarray) -> bool:
    if len(content) != lengths.sum():
        return False
    words, starts = np.frombuffer(content, "<u4"), (np.cumsum(lengths) - lengths) // 4
    fits = (words[starts + 1] & MAX_PAYLOAD) + FRAME.size <= lengths
    return bool((fits & (words[starts] == int.from_bytes(MAGIC, "little"))).all())
