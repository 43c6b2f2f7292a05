"""What a symbol's outputs are: which are losses, which label each reads, and how much each weighs."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from trainer.monitor.events import Head

CLASSIFIERS = ("SoftmaxOutput", "SVMOutput")
REGRESSORS = ("LinearRegressionOutput", "MAERegressionOutput", "LogisticRegressionOutput")
_ALIASES = {"Softmax": "SoftmaxOutput", "make_loss": "MakeLoss"}
# Operators that keep values in their order, so that a label still lines up with the output behind them.
_ORDER_KEEPING = {"reshape", "flatten", "cast", "blockgrad", "_copy", "identity", "squeeze", "expand_dims"}


@dataclass(frozen=True)
class OutputHead(Head):
    """A `Head` with what it takes to score it."""

    weight: float = 1.0
    ignore_label: float | None = None
    class_axis: int = 1
    per_position: bool = False  # a softmax for each pixel or time step
    normalization: str = "null"

    @property
    def name(self) -> str:
        return self.output.removesuffix("_output")

    @property
    def is_loss(self) -> bool:
        return self.operator in (*CLASSIFIERS, *REGRESSORS, "MakeLoss")


def find_heads(symbol: Any) -> tuple[OutputHead, ...]:
    """One head for each of `symbol.list_outputs()`."""
    graph = json.loads(symbol.tojson())
    heads = []
    for output, (index, *_) in zip(symbol.list_outputs(), graph["heads"], strict=True):
        node = graph["nodes"][index]
        operator, attributes = _ALIASES.get(node["op"], node["op"]), node.get("attrs", {})
        flags = {key for key, value in attributes.items() if value.lower() in ("true", "1")}
        labelled = operator in CLASSIFIERS + REGRESSORS
        heads.append(
            OutputHead(
                output=output,
                operator=operator,
                label=_variable_behind(graph["nodes"], node["inputs"][1][0]) if labelled else None,
                weight=float(attributes.get("grad_scale", 1)),
                ignore_label=float(attributes.get("ignore_label", -1)) if "use_ignore" in flags else None,
                class_axis=-1 if "preserve_shape" in flags and "multi_output" not in flags else 1,
                per_position=bool(flags & {"multi_output", "preserve_shape"}),
                normalization=attributes.get("normalization", "null"),
            )
        )
    return tuple(heads)


def operators_of(symbol: Any) -> Collection[str]:
    """The names of the operators in a graph."""
    return {node["op"] for node in json.loads(symbol.tojson())["nodes"]}


def _variable_behind(nodes: list[dict[str, Any]], index: int) -> str | None:
    while nodes[index]["op"].lower() in _ORDER_KEEPING:
        index = nodes[index]["inputs"][0][0]
    return nodes[index]["name"] if nodes[index]["op"] == "null" else None
