"""The options of each initializer, with MXNet's names and defaults."""

from typing import Any, Literal

from pydantic import create_model

from mxbase.options import Options

_Draw = Literal["uniform", "gaussian"]
_Fan = Literal["avg", "in", "out"]


def _options(**fields: Any) -> type[Options]:
    return create_model("InitializerOptions", __base__=Options, **fields)


INITIALIZERS = {
    "xavier": _options(rnd_type=(_Draw, "uniform"), factor_type=(_Fan, "avg"), magnitude=(float, 3)),
    "msraprelu": _options(factor_type=(_Fan, "avg"), slope=(float, 0.25)),
    "normal": _options(sigma=(float, 0.01)),
    "uniform": _options(scale=(float, 0.07)),
    "orthogonal": _options(scale=(float, 1.414), rand_type=(Literal["uniform", "normal"], "uniform")),
    "constant": _options(value=(float, ...)),
    "zero": _options(),
    "one": _options(),
}
