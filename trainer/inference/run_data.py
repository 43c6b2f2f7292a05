"""Data that `evaluate` reads with the run's own source: its validation data, or another list of the same kind."""

import contextlib
import logging
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from iterators.data import open_validation
from iterators.images.decoding import IMAGE_SUFFIXES, decode_stored, read_image_bytes
from iterators.lists.fields import ListOptions
from iterators.lists.rows import iter_rows
from iterators.source import Source
from mxbase.errors import InputError
from mxbase.files import user_path
from trainer.inference.batcher import InferenceOptions, report_skipped
from trainer.inference.inputs import is_list
from trainer.inference.model import SavedModel


def reads_as_the_run(config: Any, sources: list[Any]) -> bool:
    """Only the run's own reader knows a list's columns, mask colours and stride."""
    has_lists = config.data.val and isinstance(config.data.val.options, ListOptions)
    return not sources or bool(has_lists and len(sources) == 1 and is_list(sources[0]))


@contextlib.contextmanager
def run_source(
    network: SavedModel, config: Any, sources: list[Any], settings: InferenceOptions
) -> Iterator[tuple[Source, int]]:
    """The source, and how many of its rows `--skip-bad` left out."""
    data, info, skipped = config.data, network.info, 0
    root = settings.root and user_path(settings.root).absolute()
    changes: dict[str, Any] = {"batch_size": settings.batch_size or data.batch_size}
    if root or sources:
        changes["dataset"] = None
    with tempfile.TemporaryDirectory(prefix="mxtrain-") as scratch:
        if sources:
            path = sources[0].absolute()
            _, fields = next(iter_rows(path), (0, []))
            beside = any((path.parent / field).is_file() for field in fields)
            folder = Path(data.root, root or (path.parent if beside else user_path(data.val.options.path_root or ".")))
            if settings.skip_bad and (skipped := _copy_readable_rows(path, folder, Path(scratch, path.name))):
                path = Path(scratch, path.name)
            listed = data.val.options.model_copy(update={"path_list": str(path), "path_root": str(folder)})
            changes["val"], info = replace(data.val, options=listed), replace(info, val_fingerprint="", held_out="")
        elif root:
            changes["root"] = str(root)
        try:
            source = open_validation(
                data.model_copy(update=changes), info, seed=config.seed, backend=network.backend.name
            )
        except InputError as error:
            more = "; --skip-bad works on data that is named as an INPUT" if settings.skip_bad and not sources else ""
            raise InputError(f"{error} (if the run's data has moved, name its folder with --root{more})") from None
        if source is None:
            raise InputError(f"{network.checkpoint.run} has no validation data of its own; name a labelled INPUT")
        yield source, skipped


def _copy_readable_rows(path: Path, folder: Path, copy: Path) -> int:
    """Each row keeps its line number. Returns how many are left out."""
    lines, skipped = dict[int, str](), 0
    for line, fields in iter_rows(path):
        try:
            for file in (folder / field for field in fields if field.lower().endswith(IMAGE_SUFFIXES)):
                decode_stored(read_image_bytes(file), str(file))
            lines[line] = "\t".join(fields)
        except InputError as error:
            skipped += 1
            logging.getLogger("mxtrain").warning("skipped %s:%d: %s", path, line, error)
    report_skipped(skipped)
    copy.write_text("".join(f"{lines.get(line, '')}\n" for line in range(1, max(lines, default=0) + 1)), "utf-8")
    return skipped
