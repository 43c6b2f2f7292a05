"""MXNet's optimizers by name, with their options checked and the weight-decay policy made explicit."""

import fnmatch
import functools
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import Field

from mxbase.components import Component, OptionsTypes, options_from_signature
from mxbase.errors import match_globs
from mxbase.options import Names, Options
from mxcompat.engine import mx

# Left out: lbsgd keeps state that cannot be saved, and sgld's noise would differ between devices.
OPTIMIZERS = (
    *("sgd", "nag", "adam", "adamax", "nadam", "adagrad", "adadelta", "rmsprop"),
    *("ftrl", "ftml", "signum", "lars", "lamb", "dcasgd"),
)
USUAL_DECAYED = ("*weight", "*gamma")


class Adamax(mx.optimizer.Adamax):
    """MXNet's divides zero by zero for any weight whose gradient has always been zero."""

    def update(self, index: int, weight: Any, grad: Any, state: Any) -> None:
        largest_gradient = state[1]
        largest_gradient[:] = mx.nd.maximum(largest_gradient, 1e-8)
        super().update(index, weight, grad, state)


_CLASSES = {**mx.optimizer.Optimizer.opt_registry, "adamax": Adamax}


class OptimizerOptions(Options):
    """What every optimizer takes, beside the arguments of its own class in MXNet."""

    learning_rate: float = Field(0.01, ge=0, description="The schedule's peak. Unset, MXNet's default for the type.")
    wd: float = Field(0, ge=0, description="Weight decay.")
    wd_on: Names = Field(USUAL_DECAYED, description="Globs of the parameters that decay; biases and betas do not.")
    clip_gradient: float | None = Field(None, gt=0, description="Clip each value of the mean gradient to this size.")


@functools.cache
def optimizer_types() -> OptionsTypes:
    """The options of each optimizer."""
    # `dtype` decides multi_precision, and MXNet's DCASGD raises whenever it has momentum.
    return {
        name: options_from_signature(
            _CLASSES[name], OptimizerOptions, ["multi_precision", *["momentum"] * (name == "dcasgd")]
        )
        for name in OPTIMIZERS
    }


def decayed_names(options: OptimizerOptions, names: Sequence[str]) -> list[str]:
    """The parameters that weight decay applies to."""
    if options.wd_on == USUAL_DECAYED:  # a model need not have both kinds
        return [name for name in names if any(fnmatch.fnmatchcase(name, glob) for glob in USUAL_DECAYED)]
    return match_globs(options.wd_on, names, "optimizer.wd_on")


def create_optimizer(
    section: Component, symbol: Any, names: Sequence[str], rate_scales: Mapping[str, float], **engine_options: Any
) -> Any:
    """An optimizer that knows the parameter `names[i]` by the index i. The symbol's own multipliers also apply."""
    optimizer = _CLASSES[section.type](
        param_idx2name=dict(enumerate(names)),
        **section.options.model_dump(exclude={"wd_on"}, exclude_none=True),
        **engine_options,
    )
    attributes, decayed = symbol.attr_dict(), set(decayed_names(section.options, names))

    def own(name: str, multiplier: str) -> float:
        return float(attributes.get(name, {}).get(multiplier, 1))

    optimizer.set_lr_mult({name: own(name, "__lr_mult__") * rate_scales.get(name, 1) for name in names})
    optimizer.set_wd_mult({name: own(name, "__wd_mult__") * (name in decayed) for name in names})
    return optimizer
