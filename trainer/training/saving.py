"""Keeps a run on disk: its checkpoints, and the step at which it diverged."""

import time
from typing import NoReturn

import numpy as np

from iterators.source import Batch
from trainer.checkpoints.run_folder import RunFolder
from trainer.monitor.postmortem import KeptStep, save_postmortem
from trainer.training.agreement import Agreement, Stopped
from trainer.training.live_run import LiveRun


class Diverged(Exception):
    """Training met a non-finite number."""


class Saver:
    """Every worker calls these methods; the first one writes."""

    def __init__(self, run: LiveRun, folder: RunFolder, agreement: Agreement) -> None:
        self._run, self._folder, self._agreement = run, folder, agreement
        self._options = run.plan.config.checkpoint
        self._saved_when, self._saved_at = time.monotonic(), (run.progress.epoch, run.progress.batch)
        self.latest: tuple[Batch, int | None] | None = None  # the batch that was last trained on, and its seed

    @property
    def is_overdue(self) -> bool:
        minutes = self._options.every_minutes
        return minutes is not None and time.monotonic() - self._saved_when > minutes * 60

    @property
    def is_due_by_steps(self) -> bool:
        return bool(self._options.every_steps and self._run.progress.step % self._options.every_steps == 0)

    def save(self) -> None:
        self.refuse_bad_weights()
        run, saved = self._run, self._run.capture()
        if run.team.leads:
            self._folder.store.save(saved)
        self._saved_when, self._saved_at = time.monotonic(), (run.progress.epoch, run.progress.batch)

    def save_epoch(self) -> None:
        """If its turn has come, or it is the last."""
        plan, progress = self._run.plan, self._run.progress
        if progress.epoch % self._options.every_epochs == 0 or plan.is_finished(progress.epoch, progress.history):
            self.save()

    def save_and_stop(self) -> NoReturn:
        if self._saved_at != (self._run.progress.epoch, self._run.progress.batch):
            self.save()
        raise Stopped

    def record_history(self) -> None:
        if self._run.team.leads:
            self._folder.record(self._run.progress.history, self._run.plan.best_goal, self._options.keep)

    def refuse_bad_weights(self) -> None:
        """Finite gradients can still make an infinite weight or variance, which must not be scored or saved."""
        broken = not all(np.isfinite(values).all() for values in self._run.weights().values())
        if self._agreement.in_step(broken)[0]:
            self.diverge(broken, updated=True)

    def diverge(self, here: bool, updated: bool = False) -> NoReturn:
        """The first worker that met the fault keeps the evidence, since only it has the batch."""
        run, learner, culprit = self._run, self._run.learner, self._agreement.first_rank(here)
        message = f"training diverged on worker {culprit}"
        if culprit == run.team.rank and self.latest:
            batch, seed = self.latest
            step = KeptStep(
                graph=learner.graph,
                weights=run.weights() | ({} if updated else learner.statistics_before_step()),
                inputs=batch.data | batch.labels,
                ids=batch.ids.tolist(),
                epoch=run.progress.epoch + 1,
                step=run.progress.step + 1,
                random_seed=seed,
                devices=len(run.plan.devices),
            )
            message = save_postmortem(self._folder.path, step, learner.backend, learner.device)
        raise Diverged(run.team.share(message, culprit) if run.team.in_lockstep else message)
