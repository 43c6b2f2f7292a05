"""The epochs of a run: train, validate, tell the hooks, save."""

import contextlib
import functools
import logging
import math
import time
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np

from mxbase.signals import StopRequest
from mxcompat.engine import mx
from trainer.backends.mxnet.feed import Feed, FitBatch
from trainer.checkpoints.run_folder import RunFolder
from trainer.metrics.scorer import Scorer
from trainer.monitor.events import Samples
from trainer.monitor.findings import FatalFinding
from trainer.monitor.postmortem import save_postmortem
from trainer.training.announcer import Announcer, read_only
from trainer.training.live_run import LiveRun
from trainer.training.progress import epoch_line, epoch_progress

log = logging.getLogger("mxtrain")
MOST_OVERFLOWS_IN_A_ROW = 10


class Diverged(Exception):
    """Training met a non-finite number, or a health finding that was made fatal."""


class Stopped(Exception):
    """A signal stopped the run."""


class Loop:
    """Runs a `LiveRun` to its end. Every worker runs one, and they meet wherever the team is called."""

    def __init__(self, run: LiveRun, folder: RunFolder, stop: StopRequest) -> None:
        self.run, self.folder, self.stop = run, folder, stop
        self.plan, self.config, self.team, self.module = run.plan, run.plan.config, run.team, run.module
        self.announcer = Announcer(run, folder)
        self.rate = self._scheduled_rate(min(run.progress.batch, self.plan.data.train.steps - 1))
        self.fatal: FatalFinding | None = None
        self._loss = math.nan
        self._finite = True  # every batch since the last update
        self._overflows = 0
        self._stop_agreed = self._save_agreed = False
        self._last_save, self._saved_at = time.monotonic(), (run.progress.epoch, run.progress.batch)
        self._last_batch: FitBatch | None = None
        self._feed: Feed
        self._closing_seconds = 0.0  # that hooks took after the epoch's last update
        # A tiny step leaves a core free, so its Python is fitted in beside the engine's passes.
        self._interleaves = self.plan.tiny and self.plan.devices[0].device_type == "cpu"
        if self._interleaves:
            self.module.between_passes = self._fetch_outputs_early

    @property
    def epoch(self) -> int:
        """The epoch under way, from 1."""
        return self.run.progress.epoch + 1

    def train(self) -> None:
        """Until the last epoch, an early stop, `Stopped` or `Diverged`."""
        progress = self.run.progress
        try:
            if self.run.hooks:
                self._tell("on_start", read_only(self.plan.data.probe_batch(), {}))
            while not self.plan.is_finished(progress.epoch, progress.history):
                self._run_epoch()
                if self.team.any(self._wants_to_stop())[0]:
                    self._save_and_stop()
        finally:
            last = progress.history[-1] if progress.history else {}
            with contextlib.suppress(FatalFinding):
                results = {split: last.get(split, {}) for split in ("train", "val")}
                self.announcer.tell("on_end", progress.epoch, self.rate, **results)

    def _run_epoch(self) -> None:
        run, progress = self.run, self.run.progress
        self.announcer.seconds = self._closing_seconds = 0.0
        # An epoch that was stopped keeps the time it had taken.
        self._began = time.perf_counter() - progress.seconds
        with contextlib.suppress(Stopped):
            self._fit()
        mx.nd.waitall()
        trained = time.perf_counter()
        progress.seconds = trained - self._began - self._closing_seconds
        hook_seconds = self.announcer.seconds - self._closing_seconds
        if self.team.any(progress.batch < self.plan.data.train.steps)[0]:
            self._save_and_stop()
        run.agree_on_statistics()
        self._refuse_bad_weights()
        with self._averaged_weights():
            val = self._validate()
        if val is None:
            self._save_and_stop()
        train = self._results(run.scorer)
        samples = train.pop("samples")
        timing = {
            "samples_per_second": samples / progress.seconds,
            "data_seconds": self._feed.seconds,
            "compute_seconds": progress.seconds - self._feed.seconds - hook_seconds,
            "monitor_seconds": self.announcer.seconds,
            "validation_seconds": time.perf_counter() - trained,
        }
        self._tell("on_epoch_end", train=train, val=val, timing=timing)
        self._close_epoch({"samples_per_second": timing["samples_per_second"], "train": train, "val": val})

    def _fit(self) -> None:
        start, steps = self.run.progress.batch, self.plan.data.train.steps
        with (
            contextlib.closing(self.plan.data.training_batches(self.epoch, start)) as batches,
            epoch_progress(self.epoch, self.config.epochs, start, steps) as show,
        ):
            self._feed = Feed(batches, functools.partial(self.plan.seeded, self.module, self.epoch), start)
            if start < steps:  # or else it was stopped during validation
                self.module.fit_batches(self._feed, self._on_gradients, lambda: self._on_batch_end(show))

    def _fetch_outputs_early(self) -> None:
        """On the CPU a read queues behind the backward pass. Made before it, the scoring can run beside that pass."""
        if not self.plan.data.prefetch:
            self._feed.look_ahead()
        self.module.read_outputs()

    def _on_gradients(self, current: FitBatch) -> None:
        """One batch's backward pass has been started: score it, check it, and update if its turn has come."""
        run, progress, batch = self.run, self.run.progress, current.batch
        self.rate = self._scheduled_rate(progress.batch)
        progress.batch += 1
        if updating := self._at_an_update():
            run.updates.gather(self.config.accumulate)
        if not self.plan.data.prefetch:
            self._feed.look_ahead()
        outputs = self.module.read_outputs()
        self._loss = run.scorer.add(outputs, batch.labels, batch.ids)
        samples = read_only(batch, outputs)
        if self._interleaves and self._feed.upcoming:
            self.module.preload(self._feed.upcoming.batch)
        # Under a loss scale, an infinite gradient with a finite loss is an overflow, and only that update is lost.
        may_overflow = self.config.effective_loss_scale != 1 and self._overflows < MOST_OVERFLOWS_IN_A_ROW
        overflow = not run.updates.gradients_are_finite()
        broken = not math.isfinite(self._loss) or (overflow and not may_overflow)
        flags = [broken, overflow, self._wants_to_stop(), self._save_is_overdue()]
        any_broken, overflow, self._stop_agreed, self._save_agreed = (
            self.team.any(*flags) if self.team.in_lockstep else flags
        )
        self._last_batch = current
        if any_broken:
            self._diverge(broken)
        self._finite &= not overflow
        if not updating:
            run.updates.hold()
        elif self._finite:
            self._update(samples)
        else:
            log.warning(f"gradients overflowed after step {progress.step}; if this repeats, lower loss_scale")
            self._overflows, self._finite = self._overflows + 1, True

    def _update(self, samples: Samples) -> None:
        run, averaging = self.run, self.config.weight_averaging
        self._tell("before_update", samples, train={"loss": self._loss})
        run.updates.apply(self.rate)
        run.progress.step += 1
        self._overflows = 0
        last = run.progress.batch == self.plan.data.train.steps
        if averaging and (last or run.progress.step % averaging.every_steps == 0):
            run.sample_average()
        if last:
            mx.nd.waitall()  # the update counts as training, and the snapshot that follows it does not
        told = self.announcer.seconds
        self._tell("after_update", samples, train={"loss": self._loss})
        self._closing_seconds = self.announcer.seconds - told if last else 0.0

    def _on_batch_end(self, show: Callable[[int, float], None]) -> None:
        progress, every = self.run.progress, self.config.checkpoint.every_steps
        show(progress.batch, self._loss)
        if not self._at_an_update():
            return
        if self._stop_agreed if self.team.in_lockstep else self._wants_to_stop():
            raise Stopped
        if (
            self._save_agreed or (every and progress.step % every == 0)
        ) and progress.batch < self.plan.data.train.steps:
            progress.seconds = time.perf_counter() - self._began
            self._save()

    def _validate(self) -> dict[str, float] | None:
        """The validation metrics, or None if a stop request cut them short."""
        if not self.plan.data.val:
            return {}
        scorer, cut_short = self.plan.new_scorer(), False
        with contextlib.closing(self.plan.data.validation_batches()) as batches:
            for batch in batches:
                if cut_short := self._wants_to_stop():
                    break
                self.module.forward(batch, is_train=False)
                outputs = self.module.read_outputs()
                scorer.add(outputs, batch.labels, batch.ids)
                self._tell("on_validation_batch", read_only(batch, outputs))
        return None if self.team.any(cut_short)[0] else self._results(scorer)

    @contextlib.contextmanager
    def _averaged_weights(self) -> Iterator[None]:
        live = self.run.weights() if self.run.average else {}
        self.module.set_params(self.run.average)
        yield
        self.module.set_params(live)

    def _close_epoch(self, results: dict[str, Any]) -> None:
        progress, saving = self.run.progress, self.config.checkpoint
        row = {"epoch": self.epoch, "step": progress.step, "learning_rate": self.rate, "seconds": 0.0, **results}
        progress.history.append(row)
        progress.epoch, progress.batch, progress.seconds = self.epoch, 0, 0.0
        self.run.scorer = self.plan.new_scorer()
        row["seconds"] = time.perf_counter() - self._began
        if progress.epoch % saving.every_epochs == 0 or self.plan.is_finished(progress.epoch, progress.history):
            self._save()
        row["seconds"] = time.perf_counter() - self._began
        if self.team.leads:
            self.folder.record(progress.history, self.plan.best_goal, saving.keep)
        log.info(epoch_line(row, self.config.epochs))

    def _results(self, scorer: Scorer) -> dict[str, float]:
        total = self.plan.new_scorer()
        total.sums = self.team.sum_each(scorer.sums)
        return {**total.results(), "samples": total.samples}

    def _save_and_stop(self) -> NoReturn:
        if self._saved_at != (self.run.progress.epoch, self.run.progress.batch):
            self._save()
        raise Stopped

    def _save(self) -> None:
        self._refuse_bad_weights()
        saved = self.run.capture()
        if self.team.leads:
            self.folder.store.save(saved)
        self._last_save, self._saved_at = time.monotonic(), (self.run.progress.epoch, self.run.progress.batch)

    def _refuse_bad_weights(self) -> None:
        """Finite gradients can still make an infinite weight or variance, which must not be scored or saved."""
        broken = not all(np.isfinite(values).all() for values in self.run.weights().values())
        if self.team.any(broken)[0] if self.team.in_lockstep else broken:
            self._diverge(broken, updated=True)

    def _diverge(self, here: bool, updated: bool = False) -> None:
        """The first worker that met the fault keeps the evidence, since only it has the batch."""
        ranks = [here and rank == self.team.rank for rank in range(self.team.workers)]
        culprit = (self.team.any(*ranks) if self.team.in_lockstep else ranks).index(True)
        message = f"training diverged on worker {culprit}"
        if culprit == self.team.rank and self._last_batch:
            parameters, statistics = self.module.get_params()
            message = save_postmortem(
                self.folder.path,
                symbol=self.module.symbol,
                arg_params=parameters,
                aux_params=statistics if updated else self.module.statistics_before_step(),
                batch=read_only(self._last_batch.batch, {}),
                epoch=self.epoch,
                step=self.run.progress.step + 1,
                random_seed=self._last_batch.seed,
                devices=len(self.plan.devices),
                context=self.plan.devices[0],
            )
        if self.team.in_lockstep:
            message = self.team.share(message, culprit)
        raise Diverged(message)

    def _tell(self, moment: str, samples: Samples | None = None, **results: Any) -> None:
        try:
            self.announcer.tell(moment, self.epoch, self.rate, samples, **results)
        except FatalFinding as finding:  # the run stops as for a signal, at the next point where it can be saved
            self.fatal = self.fatal or finding

    def _scheduled_rate(self, batches_done: int) -> float:
        schedule = self.plan.schedule
        return schedule.at(
            self.run.progress.epoch * schedule.updates_per_epoch + batches_done // self.config.accumulate
        )

    def _at_an_update(self) -> bool:
        done = self.run.progress.batch
        return done % self.config.accumulate == 0 or done == self.plan.data.train.steps

    def _wants_to_stop(self) -> bool:
        return bool(self.stop.signal or self.fatal)

    def _save_is_overdue(self) -> bool:
        minutes = self.config.checkpoint.every_minutes
        return minutes is not None and time.monotonic() - self._last_save > minutes * 60
