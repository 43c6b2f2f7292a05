"""MXNet's initializers by name, and the first values of a network's parameters."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from mxbase.components import Component, OptionsTypes, options_from_signature
from mxbase.errors import InputError
from mxbase.options import Options
from mxcompat.engine import mx

_CLASSES = {name.lower(): name for name in ("Xavier", "MSRAPrelu", "Normal", "Uniform", "Orthogonal", "Constant")}
_CLASSES |= {"zero": "Zero", "one": "One"}


@functools.cache
def initializer_types() -> OptionsTypes:
    """The options of each initializer."""
    return {name: options_from_signature(getattr(mx.init, title), Options) for name, title in _CLASSES.items()}


def initial_values(
    section: Component, symbol: Any, shapes: Mapping[str, tuple[int, ...]], seed: int
) -> dict[str, np.ndarray]:
    """Fresh values for the named parameters, drawn on the CPU so that every device and worker gets the same."""
    initializer = getattr(mx.init, _CLASSES[section.type])(**section.options.model_dump())
    attributes = symbol.attr_dict()
    mx.nd.waitall()
    mx.random.seed(seed)
    np.random.seed(seed)  # Orthogonal draws from NumPy
    values = {}
    for name, shape in sorted(shapes.items()):
        array = mx.nd.zeros(shape)
        try:
            initializer(mx.init.InitDesc(name, attributes.get(name)), array)
        except (ValueError, IndexError, UnboundLocalError) as error:
            raise InputError(
                f"{section.type} cannot initialise {name} {shape}: {str(error).split('. ')[0]}; check the "
                "initializer's options, or give the variable one of its own with mx.sym.Variable(name, init=...)"
            ) from None
        values[name] = array.asnumpy()
    return values
