"""MXNet's update rules. Each moves a whole stretch of the flat weights at once, and leaves the gradient as it is.

Most differ from `torch.optim`: the rate is inside the momentum, and each has its own order of decay and clipping.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

# MXNet updates four parameters in a call, and only a step's first call sees that the rate has changed.
_LARS_CORRECTED = 4


@dataclass
class Group:
    """Parameters that share a learning rate and a decay, as flat views."""

    names: list[str]
    positions: list[int]  # among all the trained parameters
    sizes: list[int]
    weight: Tensor
    gradient: Tensor  # summed over the samples
    state: list[Tensor]  # in MXNet's order
    rate_factor: float
    decay: float

    def each(self, values: Tensor) -> list[Tensor]:
        """One view for each parameter."""
        return list(values.split(self.sizes))

    def norms(self, values: Tensor) -> Tensor:
        return torch.stack(torch._foreach_norm(self.each(values)))

    def scale_each(self, values: Tensor, factors: Tensor | Sequence[float]) -> Tensor:
        """In place, with one factor for each parameter."""
        torch._foreach_mul_(self.each(values), list(factors))
        return values


@dataclass
class Step:
    """What one update has in common for all groups."""

    options: Any  # with MXNet's names
    number: int  # from 1
    rescale: float  # from the summed gradient to the mean
    numbers: dict[str, Any]  # the plain state from before this update

    def mean(self, group: Group, decay: float = 0) -> Tensor:
        """A new tensor: the mean gradient, plus `decay` times the weight, and then clipped."""
        gradient = group.gradient * self.rescale
        if decay:
            gradient.add_(group.weight, alpha=decay)
        limit = self.options.clip_gradient
        return gradient.clamp_(-limit, limit) if limit else gradient

    def descend(self, target: Tensor, group: Group, rate: float) -> Tensor:
        """Take `rate` times the clipped gradient and the decay from `target`, with no temporary unless it clips."""
        if group.decay:
            target.add_(group.weight, alpha=-rate * group.decay)
        if self.options.clip_gradient:
            return target.add_(self.mean(group), alpha=-rate)
        return target.add_(group.gradient, alpha=-rate * self.rescale)


def _average(average: Tensor, values: Tensor, keep: float) -> Tensor:
    return average.lerp_(values, 1 - keep)


def _average_square(average: Tensor, values: Tensor, keep: float) -> Tensor:
    return average.mul_(keep).addcmul_(values, values, value=1 - keep)


def sgd(group: Group, step: Step, rate: float) -> None:
    if group.state:
        group.weight.add_(step.descend(group.state[0].mul_(step.options.momentum), group, rate))
    else:
        step.descend(group.weight, group, rate)


def nag(group: Group, step: Step, rate: float) -> None:
    if group.state:
        momentum, keep = group.state[0], step.options.momentum
        step.descend(group.weight, group, (1 + keep) * rate).add_(momentum.mul_(keep), alpha=keep)
        step.descend(momentum, group, rate)  # MXNet decays the new weight here
    else:
        step.descend(group.weight, group, rate)


def adam(group: Group, step: Step, rate: float) -> None:
    options, gradient = step.options, step.mean(group, group.decay)
    mean = _average(group.state[0], gradient, options.beta1)
    spread = torch.sqrt(_average_square(group.state[1], gradient, options.beta2), out=gradient).add_(options.epsilon)
    correction = math.sqrt(1 - options.beta2**step.number) / (1 - options.beta1**step.number)
    group.weight.addcdiv_(mean, spread, value=-rate * correction)


def adamw(group: Group, step: Step, rate: float) -> None:
    options, gradient = step.options, step.mean(group)
    mean = _average(group.state[0], gradient, options.beta1)
    spread = torch.sqrt(_average_square(group.state[1], gradient, options.beta2), out=gradient)
    correction = math.sqrt(1 - options.beta2**step.number)
    if group.decay:
        group.weight.mul_(1 - rate * group.decay)
    spread.add_(options.epsilon * correction)
    group.weight.addcdiv_(mean, spread, value=-rate * correction / (1 - options.beta1**step.number))


def adamax(group: Group, step: Step, rate: float) -> None:
    options, gradient = step.options, step.mean(group, group.decay)
    mean, largest = _average(group.state[0], gradient, options.beta1), group.state[1]
    # The floor keeps a weight whose gradient has always been zero from 0 / 0.
    torch.maximum(largest.clamp_(min=1e-8).mul_(options.beta2), gradient.abs_(), out=largest)
    group.weight.addcdiv_(mean, largest, value=-rate / (1 - options.beta1**step.number))


def nadam_momentum(options: Any, number: int) -> float:
    return float(options.beta1 * (1 - 0.5 * 0.96 ** (number * options.schedule_decay)))


def nadam(group: Group, step: Step, rate: float) -> None:
    options, gradient = step.options, step.mean(group, group.decay)
    now, ahead = nadam_momentum(options, step.number), nadam_momentum(options, step.number + 1)
    # MXNet advances its product of momenta at every parameter, not at every step.
    products = [step.numbers["m_schedule"] * now ** (position + 1) for position in group.positions]
    mean = _average(group.state[0], gradient, options.beta1)
    variance = _average_square(group.state[1], gradient, options.beta2)
    group.scale_each(gradient, [(1 - now) / (1 - product) for product in products])
    gradient.add_(group.scale_each(mean.clone(), [ahead / (1 - product * ahead) for product in products]))
    spread = (variance / (1 - options.beta2**step.number)).sqrt_().add_(options.epsilon)
    group.weight.addcdiv_(gradient, spread, value=-rate)


def adagrad(group: Group, step: Step, rate: float) -> None:
    gradient = step.mean(group)
    spread = (group.state[0].addcmul_(gradient, gradient) + step.options.eps).sqrt_()
    group.weight.mul_(1 - rate * group.decay).addcdiv_(gradient, spread, value=-rate)


def adadelta(group: Group, step: Step, rate: float) -> None:
    """It has no learning rate."""
    options, (gradients, changes), gradient = step.options, group.state, step.mean(group)
    _average_square(gradients, gradient, options.rho)
    change = gradient.mul_((changes + options.epsilon).div_(gradients + options.epsilon).sqrt_())
    _average_square(changes, change, options.rho)
    group.weight.mul_(1 - group.decay).sub_(change)


def rmsprop(group: Group, step: Step, rate: float) -> None:
    options, gradient = step.options, step.mean(group, group.decay)
    square = _average_square(group.state[0], gradient, options.gamma1)
    if options.centered:
        mean, change = _average(group.state[1], gradient, options.gamma1), group.state[2]
        # Rounding can take the variance of a steady gradient below zero.
        spread = torch.addcmul(square, mean, mean, value=-1).clamp_(min=0).add_(options.epsilon).sqrt_()
        group.weight.add_(change.mul_(options.gamma2).addcdiv_(gradient, spread, value=-rate))
    else:
        group.weight.addcdiv_(gradient, (square + options.epsilon).sqrt_(), value=-rate)
    if options.clip_weights and options.clip_weights > 0:
        group.weight.clamp_(-options.clip_weights, options.clip_weights)


def ftrl(group: Group, step: Step, rate: float) -> None:
    if not rate:  # the rule divides by it
        return
    options, (linear, square), gradient = step.options, group.state, step.mean(group)
    before = square.sqrt()
    after = square.addcmul_(gradient, gradient).sqrt()
    linear.add_(gradient).addcmul_(before.sub_(after), group.weight, value=1 / rate)
    shrunk = linear.clamp(-options.lamda1, options.lamda1).sub_(linear)
    torch.div(shrunk, after.add_(options.beta).div_(rate).add_(group.decay), out=group.weight)


def ftml(group: Group, step: Step, rate: float) -> None:
    if not rate:  # the rule divides by it
        return
    options, (divisor, variance, linear), gradient = step.options, group.state, step.mean(group, group.decay)
    spread = (_average_square(variance, gradient, options.beta2) / (1 - options.beta2**step.number)).sqrt_()
    new_divisor = spread.add_(options.epsilon).mul_((1 - options.beta1**step.number) / rate)
    _average(linear, gradient, options.beta1)
    linear.addcmul_(new_divisor.sub(divisor, alpha=options.beta1), group.weight, value=-1)
    torch.div(linear, divisor.copy_(new_divisor), out=group.weight).neg_()


def signum(group: Group, step: Step, rate: float) -> None:
    options = step.options
    if group.state:
        momentum = step.descend(group.state[0].mul_(options.momentum), group, 1 - options.momentum)
        group.weight.mul_(1 - rate * options.wd_lh).add_(momentum.sign(), alpha=rate)
    else:
        group.weight.mul_(1 - rate * (group.decay + options.wd_lh)).sub_(group.gradient.sign(), alpha=rate)


def lars(group: Group, step: Step, rate: float) -> None:
    options = step.options
    weights, gradients = group.norms(group.weight), group.norms(group.gradient) * step.rescale
    trust = options.eta * weights / (gradients + group.decay * weights + options.eps)
    trust = torch.where((weights > 0) & (gradients > 0), trust, 1)
    change = step.mean(group).add_(group.weight, alpha=group.decay)
    for name, part, factor in zip(group.names, group.each(change), trust, strict=True):
        if not name.endswith(("gamma", "beta", "bias")):
            part.mul_(factor)
    if not group.state:
        group.weight.sub_(change, alpha=rate)
        return
    last = step.numbers["cur_lr"]
    correction = rate / group.rate_factor / last if options.momentum_correction and last and group.rate_factor else 1
    keep = [options.momentum * (correction if position < _LARS_CORRECTED else 1) for position in group.positions]
    group.weight.add_(group.scale_each(group.state[0], keep).sub_(change, alpha=rate))


def lamb(group: Group, step: Step, rate: float) -> None:
    options, gradient = step.options, step.mean(group)
    mean = _average(group.state[0], gradient, options.beta1)
    variance = _average_square(group.state[1], gradient, options.beta2)
    first, second = (1 - beta**step.number if options.bias_correction else 1 for beta in (options.beta1, options.beta2))
    change = (mean / first).div_((variance / second).sqrt_().add_(options.epsilon))
    change.add_(group.weight, alpha=group.decay)
    weights = group.norms(group.weight).clamp_(options.lower_bound or 0, options.upper_bound or None)
    changes = group.norms(change)
    group.scale_each(change, torch.where((weights > 0) & (changes > 0), weights / changes, 1))
    group.weight.sub_(change, alpha=rate)


def dcasgd(group: Group, step: Step, rate: float) -> None:
    previous, gradient = group.state[0], step.mean(group)
    change = torch.addcmul(gradient, gradient.square(), group.weight - previous, value=step.options.lamda)
    previous.copy_(group.weight)
    group.weight.sub_(change.add_(group.weight, alpha=group.decay), alpha=rate)


Formula = Callable[[Group, Step, float], None]
FORMULAS: dict[str, Formula] = {
    formula.__name__: formula
    for formula in (
        *(sgd, nag, adam, adamw, adamax, nadam, adagrad, adadelta),
        *(rmsprop, ftrl, ftml, signum, lars, lamb, dcasgd),
    )
}


def state_arrays(kind: str, options: Any) -> int:
    """How many arrays the optimizer keeps for each weight."""
    if kind in ("sgd", "nag", "signum", "lars"):
        return 1 if options.momentum else 0
    if kind == "rmsprop":
        return 3 if options.centered else 1
    return {"adagrad": 1, "dcasgd": 1, "ftml": 3}.get(kind, 2)
