"""Training steps with no run around them: no folder, no hooks, no checkpoints."""

import contextlib
import itertools
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path

from iterators.source import Batch
from mxbase.errors import InputError
from mxcompat.engine import mx
from trainer.backends.mxnet.feed import FitBatch
from trainer.config.loader import load_config
from trainer.distributed.cluster import Placement
from trainer.training.plan import Plan, planned


@contextlib.contextmanager
def trial_plan(config: str | Path, overrides: Sequence[str], steps: int) -> Iterator[Plan]:
    """The config's plan for one worker, with an update after every batch."""
    if steps < 1:
        raise InputError(f"{steps} steps are too few; give at least 1")
    with planned(load_config(config, [*overrides, "accumulate=1"]), Placement()) as plan:
        yield plan


def endless_batches(plan: Plan) -> Generator[Batch, None, None]:
    """The training data, epoch after epoch."""
    for epoch in itertools.count(1):
        yield from plan.data.training_batches(epoch)


class Stepper:
    """A freshly initialised network that takes one step at a time."""

    def __init__(self, plan: Plan) -> None:
        self._module, self._updates = plan.bind()
        self._updates.connect()
        self._scorer = plan.new_scorer()
        mx.random.seed(plan.config.seed)

    def step(self, batch: Batch, rate: float) -> float:
        """Train on the batch as a run would, and return its loss from before the update."""
        self._module.forward_backward(FitBatch(batch, None))
        self._updates.gather(1)
        loss = self._scorer.add(self._module.read_outputs(), batch.labels, batch.ids)
        if not self._updates.gradients_are_finite():
            return float("nan")
        self._updates.apply(rate)
        return loss
