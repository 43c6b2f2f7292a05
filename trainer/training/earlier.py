"""What a resume must know of its run before it plans."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from mxbase.errors import InputError
from symbols.graph import Graph
from trainer.checkpoints.run_folder import RunFolder
from trainer.config.document import flattened
from trainer.config.loader import as_plain_data, load_config


@dataclass(frozen=True)
class Earlier:
    """A part that is missing or damaged is empty here, and is written again."""

    backend: str
    graph: Graph | None
    settings: Mapping[str, Any]  # of its config, by dotted key
    sources: Mapping[str, Any]  # its `data.train` and `data.val`
    data: Mapping[str, Any]  # the data's facts in run.json
    freezes_fresh: bool  # runs begun in format 1 froze reinitialised weights too, and go on that way


def read_earlier(folder: RunFolder) -> Earlier | None:
    """None if the folder has no checkpoint to resume from."""
    if not folder.store.entries():
        return None
    graph, settings, sources = None, {}, {}
    with contextlib.suppress(InputError):
        graph = Graph.load(folder.symbol)
    with contextlib.suppress(InputError):
        values = stored_config(folder)
        settings, sources = flattened(values), sources_in(values)
    freezes_fresh = folder.fact("format_version") == 1 or bool(folder.fact("freezes_fresh"))
    return Earlier(
        folder.fact("backend") or "mxnet", graph, settings, sources, folder.fact("data") or {}, freezes_fresh
    )


def stored_config(folder: RunFolder) -> dict[str, Any]:
    """With today's defaults for the keys that its release did not have."""
    return as_plain_data(load_config(folder.config.absolute()).config)


def sources_in(config: Mapping[str, Any]) -> dict[str, Any]:
    return {split: config["data"][split] for split in ("train", "val") if split in config["data"]}
