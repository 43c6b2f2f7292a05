"""Builds graphs as `mx.sym` does, and spells them alike: `builder.Convolution(data, kernel=(3, 3), name="conv")`."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from symbols.graph.graph import Graph
from symbols.graph.node import Link, Node
from symbols.graph.operators import OPERATORS, VARIABLE, canonical


@dataclass(frozen=True)
class Symbol:
    """Outputs of a graph that is being built."""

    ends: tuple[Link, ...]

    @property
    def graph(self) -> Graph:
        return Graph(self.ends).with_unique_names()


def Variable(name: str, init: str | None = None) -> Symbol:
    return Symbol((Link(Node(VARIABLE, name).with_attrs(__init__=init)),))


def __getattr__(op: str) -> Callable[..., Symbol]:
    if canonical(op) not in OPERATORS:
        raise AttributeError(f"there is no operator {op}")
    return functools.partial(_layer, canonical(op))


def _layer(op: str, *inputs: Symbol, name: str, **options: Any) -> Symbol:
    named = {key: options.pop(key) for key in list(options) if isinstance(options[key], Symbol)}
    node = Node(op, name).with_attrs(**options, **({"num_args": len(inputs)} if op == "Concat" else {}))
    named |= zip(node.input_names, inputs, strict=False)
    links = [named[key].ends[0] if key in named else Link(node.new_variable(key)) for key in node.input_names]
    return Symbol(tuple(replace(node, inputs=tuple(links)).links))
