"""The training step: all that happens to one batch."""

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

        broken = not math.isfinite(loss) or (overflow and not run.loss_scale.may_overflow)
        verdict = self.agreement.on_batch(broken, overflow, self.saver.is_overdue)
        self.saver.latest = batch, seed
        if verdict.broken:
            self.saver.diverge(broken)
        self._overflowed |= verdict.overflow
        if not updating:
            learner.accumulate()
            return

        if not self._overflowed:
            samples = read_only(batch, learner.outputs())
            self.announcer.tell("before_update", samples, train={"loss": loss})
            learner.apply(run.rate)
            progress.step += 1
            if config.weight_averaging and (last or progress.step % config.weight_averaging.every_steps == 0):
                run.sample_average()
            if last:
                learner.wait()
                self.clock.end_training()
            self.announcer.tell("after_update", samples, train={"loss": loss})
        if run.loss_scale.note(self._overflowed, progress.step):
            learner.set_loss_scale(run.loss_scale.value)
        self._overflowed = False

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
