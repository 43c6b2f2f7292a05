"""How a run read its data before a resume changed that, so that each checkpoint is read as it was trained.

`run.json` holds the present `sources` (the config's `data.train` and `data.val`) and a list of `earlier` ones.
"""

import re
from collections.abc import Mapping
from typing import Any

from trainer.checkpoints.locate import Checkpoint

Facts = Mapping[str, Any]
Position = list[int]  # epochs finished, and batches done of the next
_DESCRIBED = ("inputs", "preprocessing")


def eras_after_resume(old: Facts, new_sources: Facts, position: Position) -> list[dict[str, Any]]:
    """The `earlier` list of a run that goes on from `position`, where later checkpoints are set aside."""
    eras = list(old.get("earlier", ()))
    if old.get("sources") and isinstance(old.get("data"), dict):
        eras.append({"until": position, "sources": old["sources"], **{key: old["data"].get(key) for key in _DESCRIBED}})
    over = [era for era in eras if era["until"] < position]
    running = next((era for era in eras if era["until"] >= position), None)
    if running and any(position) and _how(running["sources"]) != _how(new_sources):
        over.append({**running, "until": position})
    return over


def era_of(facts: Facts, checkpoint: Checkpoint) -> Facts | None:
    """None for a checkpoint that was trained with the run's present preprocessing."""
    step = re.fullmatch(r"step-(\d+)\.(\d+)", checkpoint.weights.stem if checkpoint.weights else "")
    if not step and checkpoint.epoch is None:
        return None
    position = [int(step[1]) - 1, int(step[2])] if step else [checkpoint.epoch, 0]
    return next((era for era in facts.get("earlier", ()) if position <= era["until"]), None)


def described_then(data: Facts, era: Facts) -> dict[str, Any]:
    """The `data` of `run.json` as it was in that era."""
    return {**data, **{key: era[key] for key in _DESCRIBED}}


def sources_then(present: Facts, era: Facts) -> dict[str, Any]:
    """That era's sources, at the places where their files are now."""
    sources = {}
    for split, then in era["sources"].items():
        now = present.get(split) or {}
        moved = {key: value for key, value in now.items() if _is_place(key)}
        sources[split] = {**_without_places(then), **moved} if now.get("type") == then["type"] else then
    return sources


def _how(sources: Facts) -> dict[str, Any]:
    return {split: _without_places(section) for split, section in sources.items()}


def _without_places(section: Facts) -> dict[str, Any]:
    return {key: value for key, value in section.items() if not _is_place(key)}


def _is_place(key: str) -> bool:
    return key.startswith("path")
