"""Tells a run's hooks what happens, in read-only events."""

import time
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import numpy as np

from iterators.source import Batch
from mxbase.usercode import blaming
from trainer.checkpoints.run_folder import RunFolder
from trainer.config.loader import as_yaml
from trainer.monitor.events import Event, RunInfo, Samples
from trainer.monitor.view import NetworkView
from trainer.training.live_run import LiveRun


class Announcer:
    """Builds the events of one run, and counts the time that hooks take."""

    def __init__(self, run: LiveRun, folder: RunFolder) -> None:
        plan, config, info = run.plan, run.plan.config, run.plan.data.info
        self.seconds = 0.0
        self._run = run
        self._references = dict(zip(plan.user_hooks, (section.type for section in config.hooks), strict=False))
        self._view = NetworkView(run.module)
        self._view.gradient_factor = plan.team.workers if plan.team.in_lockstep else 1
        optimizer = config.optimizer.as_written()
        self._info = RunInfo(
            folder=folder.path,
            epochs=config.epochs,
            steps_per_epoch=plan.schedule.updates_per_epoch,
            heads=plan.network.heads,
            config_text=as_yaml(config),
            hyperparameters={
                "model": config.model.type if config.model else "finetune",
                "optimizer": optimizer["type"],
                "schedule": config.schedule.type,
                **{name: optimizer[name] for name in ("learning_rate", "momentum", "wd") if name in optimizer},
                **{name: getattr(config, name) for name in ("epochs", "seed", "label_smoothing")},
                "batch_size": config.data.batch_size,
            },
            class_names=info.class_names,
            class_counts=info.class_counts,
            ignore_label=info.ignore_label,
            frozen=plan.network.frozen,
        )

    def tell(self, moment: str, epoch: int, rate: float, batch: Samples | None = None, **results: Any) -> None:
        """Call the method `moment` of every hook."""
        began = time.perf_counter()
        fields: dict[str, Any] = {name: MappingProxyType(values) for name, values in results.items()}
        event = Event(self._info, self._view, epoch, self._run.progress.step, rate, batch, **fields)
        for name, hook in self._run.hooks.items():
            if name in self._references:
                with blaming(self._references[name]):
                    getattr(hook, moment)(event)
            else:
                getattr(hook, moment)(event)
        self.seconds += time.perf_counter() - began


def read_only(batch: Batch, outputs: Mapping[str, np.ndarray]) -> Samples:
    """A batch as hooks see it."""
    groups = [{name: _locked(array) for name, array in group.items()} for group in (batch.data, batch.labels, outputs)]
    return Samples(groups[0], groups[1], _locked(batch.ids), groups[2])


def _locked(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view
