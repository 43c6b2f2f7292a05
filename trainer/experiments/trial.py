"""What a sweep's own processes do: check its values against the data and the model, and train one trial."""

import contextlib
import json
import logging
import signal
from pathlib import Path

from mxbase.errors import InputError
from mxbase.files import write_whole
from trainer.config.loader import load_config
from trainer.distributed.cluster import find_placement
from trainer.experiments.runs import PRUNED_NOTE, Run, is_run, read_run
from trainer.monitor.events import Event, Hook
from trainer.training.plan import planned
from trainer.training.run import train as train_run

log = logging.getLogger("mxtrain")


def check(config: str, overrides: list[str], cases: list[list[str]]) -> list[int]:
    """Open the data and build the model with each case's settings, and return the GPUs that the last would use."""
    for settings in cases:
        try:
            with planned(load_config(config, overrides + settings), find_placement()) as plan:
                gpus = [device.number for device in plan.devices if device.kind == "gpu"]
        except InputError as error:
            raise InputError(f"{error}\n(with {', '.join(settings)})") from None
    return gpus


def train(config: str, overrides: list[str], folder: str, prune: bool) -> int:
    """Train a trial, from where it stands, as the plain command would."""
    Path(folder, PRUNED_NOTE).unlink(missing_ok=True)  # left by a kill before that epoch was saved
    return train_run(config, overrides, run_dir=folder, resume="auto", hooks=[Pruner()] if prune else []).status


class Pruner(Hook):
    """Stops a hopeless trial as a signal does: the epoch is saved, and `--resume` can take it further."""

    def __init__(self) -> None:
        self._finished: dict[Path, Run] = {}

    def on_epoch_end(self, event: Event) -> None:
        from trainer.experiments.search import is_hopeless, scores_of

        folder = event.run.folder
        own = read_run(folder)
        rows = [*own.history, {"epoch": event.epoch, "train": event.train, "val": event.val}]
        for other in folder.parent.iterdir():
            with contextlib.suppress(InputError, OSError):  # another's damaged folder must not end this trial
                if other not in self._finished and is_run(other) and (run := read_run(other)).status == "finished":
                    self._finished[other] = run
        rivals = [run for run in self._finished.values() if run.goal == own.goal]
        if event.epoch < event.run.epochs and is_hopeless(scores_of(rows, own.goal), rivals, event.run.epochs):
            log.info(f"Pruned after epoch {event.epoch}: {own.goal} is behind the median of the finished trials")
            write_whole(folder / PRUNED_NOTE, json.dumps({"epoch": event.epoch}) + "\n")
            signal.raise_signal(signal.SIGTERM)
