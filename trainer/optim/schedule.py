"""Learning-rate schedules, as functions of the epochs done, so that they outlast a change of batch size.

The trainer sets the optimizer's rate before each update. MXNet's schedulers ignore or overwrite that rate.
"""

import math
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from mxbase.options import Options


class Constant(Options):
    """The rate stays where warm-up leaves it."""

    warmup_epochs: float = Field(0, ge=0, description="The rate first climbs in a line over this many epochs.")

    def rate(self, base: float, done: float, total: int) -> float:
        """The rate after warm-up, when `done` of `total` epochs are over."""
        return base


class Step(Constant):
    """The rate drops after given epochs."""

    epochs: tuple[Annotated[float, Field(gt=0)], ...] = Field(description="The rate drops once each of these is over.")
    factor: float = Field(0.1, gt=0, le=1, description="What each drop multiplies the rate by.")

    def rate(self, base: float, done: float, total: int) -> float:
        return base * self.factor ** sum(done >= epoch for epoch in self.epochs)


class Cosine(Constant):
    """The rate falls along half a cosine wave."""

    final_lr: float = Field(0, ge=0, description="The rate at the end of the last epoch.")

    def rate(self, base: float, done: float, total: int) -> float:
        progress = min((done - self.warmup_epochs) / max(total - self.warmup_epochs, 1e-9), 1)
        return self.final_lr + (base - self.final_lr) * self.remaining(progress)

    def remaining(self, progress: float) -> float:
        return (1 + math.cos(math.pi * progress)) / 2


class Poly(Cosine):
    """The rate falls as a power of the share of the run that is left."""

    pwr: float = Field(2, gt=0, description="The power; 1 is a straight line.")

    def remaining(self, progress: float) -> float:
        return float((1 - progress) ** self.pwr)


SCHEDULES: dict[str, type[Options]] = {"constant": Constant, "step": Step, "cosine": Cosine, "poly": Poly}


@dataclass(frozen=True)
class Schedule:
    """A schedule laid over one run."""

    shape: Constant
    base: float
    epochs: int
    updates_per_epoch: int

    def at(self, updates_done: int) -> float:
        """The rate of the next update."""
        done = updates_done / self.updates_per_epoch
        if done < self.shape.warmup_epochs:
            return self.base * min((updates_done + 1) / self.updates_per_epoch / self.shape.warmup_epochs, 1)
        return self.shape.rate(self.base, done, self.epochs)
