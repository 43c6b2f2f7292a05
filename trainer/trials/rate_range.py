"""The learning-rate range test (Smith, 2017): raise the rate each step, and see where the loss falls and blows up."""

import contextlib
import math
from dataclasses import dataclass

import numpy as np

from mxbase.errors import InputError
from trainer.training.plan import Plan
from trainer.trials.steps import endless_batches, fresh_stepper

_SMOOTHING = 0.8
_BLOWN_UP = 3  # times the first loss
_WIDTH, _HEIGHT, _MARGIN = 640, 400, 60


@dataclass(frozen=True)
class Sweep:
    """The smoothed loss at each rate tried."""

    rates: list[float]
    losses: list[float]

    @property
    def suggestion(self) -> float | None:
        """A tenth of the rate at the lowest loss, since at that rate itself training is about to fail."""
        lowest = int(np.argmin(self.losses))
        fell = self.losses[lowest] < self.losses[0] - 0.05 * abs(self.losses[0])
        return float(f"{self.rates[lowest] / 10:.1g}") if fell else None


def sweep(plan: Plan, lowest: float, highest: float, steps: int) -> Sweep:
    """Train from fresh weights until the loss blows up or the rate reaches `highest`."""
    if "loss" not in plan.new_scorer().directions:
        raise InputError("this model's loss cannot be measured, so there is no curve to follow")
    rates, losses, running = [], [], 0.0
    with fresh_stepper(plan) as stepper, contextlib.closing(endless_batches(plan)) as batches:
        for count, rate in enumerate(np.geomspace(lowest, highest, steps).tolist(), 1):
            running = _SMOOTHING * running + (1 - _SMOOTHING) * stepper.step(next(batches), rate)
            loss = running / (1 - _SMOOTHING**count)
            if not math.isfinite(loss):
                break
            rates.append(rate)
            losses.append(loss)
            if loss > _BLOWN_UP * abs(losses[0]):
                break
    if len(rates) < 2:
        raise InputError(f"the loss is not finite even at a rate of {lowest:g}; train the config to see why")
    return Sweep(rates, losses)


def as_svg(result: Sweep) -> str:
    """The loss against the rate, on a logarithmic axis."""
    first, last = math.log10(result.rates[0]), math.log10(result.rates[-1])
    bottom, top = min(result.losses), min(max(result.losses), result.losses[0] + abs(result.losses[0]) / 2)
    floor = _HEIGHT - _MARGIN

    def x(rate: float) -> float:
        return float(np.interp(math.log10(rate), [first, last], [_MARGIN, _WIDTH - 20]))

    def y(loss: float) -> float:
        return float(np.interp(loss, [bottom, top], [floor, 30]))

    def text(left: float, height: float, words: str, anchor: str = "middle") -> str:
        return f'<text x="{left:.0f}" y="{height:.0f}" text-anchor="{anchor}">{words}</text>'

    curve = " ".join(f"{x(rate):.1f},{y(loss):.1f}" for rate, loss in zip(result.rates, result.losses, strict=True))
    parts = [
        '<rect width="100%" height="100%" fill="white"/>',
        f'<path d="M{_MARGIN} 30V{floor}H{_WIDTH - 20}" fill="none" stroke="black"/>',
        f'<polyline points="{curve}" fill="none" stroke="steelblue" stroke-width="2"/>',
        *(text(x(10.0**power), floor + 18, f"1e{power}") for power in range(math.ceil(first), math.floor(last) + 1)),
        *(text(_MARGIN - 6, y(loss) + 4, f"{loss:.3g}", "end") for loss in np.linspace(bottom, top, 5).tolist()),
        text(_WIDTH / 2, _HEIGHT - 16, "learning rate"),
        text(_MARGIN - 6, 16, "loss", "end"),
    ]
    if rate := result.suggestion:
        parts.append(f'<path d="M{x(rate):.1f} 30V{floor}" stroke="firebrick" stroke-dasharray="4"/>')
        parts.append(text(x(rate), 22, f"suggested: {rate:g}"))
    size = f'width="{_WIDTH}" height="{_HEIGHT}" font-family="sans-serif" font-size="12"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>\n"])
