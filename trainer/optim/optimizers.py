"""The options of each optimizer, with MXNet's names and defaults, and which parameters decay or learn more slowly."""

import fnmatch
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from pydantic import Field, create_model

from mxbase.errors import match_globs
from mxbase.options import Names, Options
from symbols.graph import Graph

USUAL_DECAYED = ("*weight", "*gamma")
_DECAY_RATES = ("momentum", "beta1", "beta2", "gamma1", "gamma2", "rho")


class OptimizerOptions(Options):
    """What every optimizer takes."""

    learning_rate: float = Field(0.01, ge=0, description="The schedule's peak. Unset, MXNet's default for the type.")
    wd: float = Field(0, ge=0, description="Weight decay.")
    wd_on: Names = Field(USUAL_DECAYED, description="Globs of the parameters that decay; biases and betas do not.")
    clip_gradient: float | None = Field(None, gt=0, description="Clip each value of the mean gradient to this size.")


def _options(learning_rate: float = 0.01, **defaults: float | bool | None) -> type[Options]:
    fields: dict[str, Any] = {"learning_rate": (Annotated[float, Field(ge=0)], learning_rate)}
    for name, default in defaults.items():
        kind = bool if isinstance(default, bool) else float | None if default is None else float
        fields[name] = (Annotated[float, Field(ge=0, lt=1)] if name in _DECAY_RATES else kind, default)
    return create_model("OptimizerOptions", __base__=OptimizerOptions, **fields)


# Left out: lbsgd keeps state that cannot be saved, and sgld's noise would differ between devices.
OPTIMIZERS = {
    "sgd": _options(momentum=0.0, lazy_update=True),
    "nag": _options(momentum=0.0),
    "adam": _options(0.001, beta1=0.9, beta2=0.999, epsilon=1e-8, lazy_update=True),
    "adamw": _options(0.001, beta1=0.9, beta2=0.999, epsilon=1e-8),  # as PyTorch's: `wd` shrinks the weights directly
    "adamax": _options(0.002, beta1=0.9, beta2=0.999),
    "nadam": _options(0.001, beta1=0.9, beta2=0.999, epsilon=1e-8, schedule_decay=0.004),
    "adagrad": _options(eps=1e-7),
    "adadelta": _options(rho=0.9, epsilon=1e-5),
    "rmsprop": _options(0.001, gamma1=0.9, gamma2=0.9, epsilon=1e-8, centered=False, clip_weights=None),
    "ftrl": _options(0.1, lamda1=0.01, beta=1),
    "ftml": _options(beta1=0.6, beta2=0.999, epsilon=1e-8),
    "signum": _options(momentum=0.9, wd_lh=0.0),
    "lars": _options(momentum=0.0, lazy_update=True, eta=0.001, eps=0, momentum_correction=True),
    "lamb": _options(
        0.001, beta1=0.9, beta2=0.999, epsilon=1e-6, lower_bound=None, upper_bound=None, bias_correction=True
    ),
    "dcasgd": _options(lamda=0.04),  # MXNet's raises whenever it has momentum
}


def decay_factors(options: OptimizerOptions, graph: Graph, names: Sequence[str]) -> dict[str, float]:
    """The factor on each parameter's weight decay: 0 outside `wd_on`, and else its variable's own."""
    if options.wd_on == USUAL_DECAYED:  # a model need not have both kinds
        decayed = {name for name in names if any(fnmatch.fnmatchcase(name, glob) for glob in USUAL_DECAYED)}
    else:
        decayed = set(match_globs(options.wd_on, names, "optimizer.wd_on"))
    return {name: float(graph.variables[name].get("__wd_mult__", 1)) * (name in decayed) for name in names}


def rate_factors(scales: Mapping[str, float], graph: Graph, names: Sequence[str]) -> dict[str, float]:
    """The factor on each parameter's learning rate: its variable's own, times that in `scales`."""
    return {name: float(graph.variables[name].get("__lr_mult__", 1)) * scales.get(name, 1) for name in names}
