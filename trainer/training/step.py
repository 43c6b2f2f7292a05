"""The training step: all that happens to one batch."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from iterators.source import Batch
from symbols.graph import Trait
from trainer.training.agreement import Agreement, Stopped
from trainer.training.announcer import Announcer, read_only
from trainer.training.clock import EpochClock
from trainer.training.live_run import LiveRun
from trainer.training.saving import Saver

log = logging.getLogger("mxtrain")
MOST_OVERFLOWS_IN_A_ROW = 10


@dataclass
class Step:
    run: LiveRun
    announcer: Announcer
    agreement: Agreement
    saver: Saver
    clock: EpochClock

    def __post_init__(self) -> None:
        self._is_random = self.run.plan.network.graph.has(Trait.RANDOM)
        self._overflowed = False  # in any batch since the last update
        self._overflows = 0  # updates in a row that were lost

    def __call__(self, batch: Batch, show: Callable[[int, float], None]) -> None:
        run, learner, progress, config = self.run, self.run.learner, self.run.progress, self.run.plan.config
        seed = self._seed()
        run.rate = run.plan.schedule.at(run.updates_scheduled(progress.batch))
        progress.batch += 1
        last = progress.batch == run.plan.data.train.steps
        updating = last or progress.batch % config.accumulate == 0

        learner.forward_backward(batch, seed)
        if updating:
            learner.reduce(config.accumulate)
        loss = learner.score(run.scorer, batch)
        overflow = not learner.gradients_finite()
        show(progress.batch, loss)

        # Under a loss scale, an infinite gradient with a finite loss is an overflow, and only that update is lost.
        may_overflow = config.effective_loss_scale != 1 and self._overflows < MOST_OVERFLOWS_IN_A_ROW
        broken = not math.isfinite(loss) or (overflow and not may_overflow)
        verdict = self.agreement.on_batch(broken, overflow, self.saver.is_overdue)
        self.saver.latest = batch, seed
        if verdict.broken:
            self.saver.diverge(broken)
        self._overflowed |= verdict.overflow
        if not updating:
            learner.accumulate()
            return

        if self._overflowed:
            log.warning(f"gradients overflowed after step {progress.step}; if this repeats, lower loss_scale")
            self._overflows, self._overflowed = self._overflows + 1, False
        else:
            samples = read_only(batch, learner.outputs())
            self.announcer.tell("before_update", samples, train={"loss": loss})
            learner.apply(run.rate)
            progress.step, self._overflows = progress.step + 1, 0
            if config.weight_averaging and (last or progress.step % config.weight_averaging.every_steps == 0):
                run.sample_average()
            if last:
                learner.wait()
                self.clock.end_training()
            self.announcer.tell("after_update", samples, train={"loss": loss})

        if self.agreement.stop_after_batch:
            raise Stopped
        if (verdict.save or self.saver.is_due_by_steps) and not last:
            progress.seconds = self.clock.elapsed
            self.saver.save()

    def _seed(self) -> int | None:
        """Of the coming batch, if the network draws random numbers."""
        if not self._is_random:
            return None
        key = [self.run.plan.config.seed, self.run.progress.epoch + 1, self.run.progress.batch, self.run.team.rank]
        return int(np.random.SeedSequence(key).generate_state(1)[0] >> 1)
