"""The options of each initializer, with MXNet's names and defaults."""

from typing import Literal

from pydantic import create_model

from mxbase.options import Options

_Draw = Literal["uniform", "gaussian"]
_Fan = Literal["avg", "in", "out"]

INITIALIZERS: dict[str, type[Options]] = {
    name: create_model(name, __base__=Options, **fields)  # type: ignore[call-overload]
    for name, fields in {
        "xavier": {"rnd_type": (_Draw, "uniform"), "factor_type": (_Fan, "avg"), "magnitude": (float, 3)},
        "msraprelu": {"factor_type": (_Fan, "avg"), "slope": (float, 0.25)},
        "normal": {"sigma": (float, 0.01)},
        "uniform": {"scale": (float, 0.07)},
        "orthogonal": {"scale": (float, 1.414), "rand_type": (Literal["uniform", "normal"], "uniform")},
        "constant": {"value": (float, ...)},
        "zero": {},
        "one": {},
    }.items()
}
