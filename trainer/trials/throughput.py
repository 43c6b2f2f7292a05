"""How fast the data comes alone, and how fast the network trains when the data costs nothing."""

import contextlib
import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from mxcompat.engine import mx
from trainer.training.plan import Plan
from trainer.trials.steps import Stepper, endless_batches

_WARM_UP_STEPS = 3


def data_rate(plan: Plan, seconds: float) -> float:
    """Samples a second from the training pipeline, with no network."""
    with contextlib.closing(endless_batches(plan)) as batches:
        return _rate(lambda: next(batches), seconds) * plan.config.data.batch_size


def compute_rate(plan: Plan, seconds: float) -> float:
    """Samples a second through forward, backward and update, on one batch of random numbers."""
    real = next(iter(plan.data.train.batches(1)))
    random = np.random.default_rng(0)
    noise = {name: random.standard_normal(array.shape, np.float32) for name, array in real.data.items()}
    stepper, batch = Stepper(plan), replace(real, data=noise)
    # At a rate of zero the update does all its work, and the weights cannot diverge.
    return _rate(lambda: stepper.step(batch, 0.0), seconds) * plan.config.data.batch_size


def _rate(step: Callable[[], object], seconds: float) -> float:
    for _ in range(_WARM_UP_STEPS):
        step()
    mx.nd.waitall()
    began, steps = time.perf_counter(), 0
    while not steps or time.perf_counter() - began < seconds:
        step()
        steps += 1
    mx.nd.waitall()
    return steps / (time.perf_counter() - began)
