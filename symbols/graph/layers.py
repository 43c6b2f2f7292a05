"""Every internal output of a network, with its shape, parameters and FLOPs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mxbase.text_table import format_table
from symbols.graph.files import Shape, infer_shapes, label_names
from symbols.graph.inference import is_set, with_unique_names
from symbols.graph.rewrites import graph_of
from trainer.checkpoints.tensor import shape_text

_PRODUCTS = ("Convolution", "Convolution_v1", "Deconvolution", "FullyConnected", "dot", "batch_dot", "RNN")


@dataclass(frozen=True)
class Layer:
    """One output of one operator, for one sample."""

    name: str  # as `get_internals()` names it
    op: str
    # Each of these is None when it depends on an input whose shape was not given.
    shape: Shape | None  # without the batch axis
    parameters: int | None  # learnt values; a shared weight counts where it is first used
    flops: int | None  # two for each multiply-add of a convolution or matrix product; other operators count as 0


def describe_layers(
    symbol: Any,
    input_shapes: Mapping[str, Shape | None],
    where: str = "the network",
    stored: Mapping[str, Shape] | None = None,
) -> list[Layer]:
    """The layers in the order they run. `input_shapes` leave out the batch axis, and need not include labels.

    `stored` are the shapes of a checkpoint's weights, for those that the inputs do not decide.
    """
    internals = with_unique_names(symbol).get_internals()
    batch = {name: (1, *shape) for name, shape in input_shapes.items() if shape is not None}
    known = {**(stored or {}), **infer_shapes(internals, batch, where)}
    graph = graph_of(internals)
    nodes = graph["nodes"]
    names = {(head[0], head[1]): name for head, name in zip(graph["heads"], internals.list_outputs(), strict=True)}
    uncounted = set(symbol.list_arguments()) - set(input_shapes) - set(label_names(symbol))
    layers = []
    for (number, slot), name in names.items():
        node = nodes[number]
        if node["op"] == "null":
            continue
        inputs = [names.get((link[0], link[1]), "") for link in node["inputs"]]
        weights = uncounted.intersection(inputs)
        uncounted -= weights
        parameters = sum(math.prod(known[weight]) for weight in weights) if weights <= known.keys() else None
        shape, operands = known.get(name), [known.get(each, ()) for each in inputs[:2]]
        flops: int | None = 0
        if node["op"] in _PRODUCTS and not slot:
            flops = 2 * _multiply_adds(node, operands, shape) if shape and all(operands) else None
        layers.append(Layer(name, node["op"], shape[1:] if shape and shape[0] == 1 else shape, parameters, flops))
    return layers


def _multiply_adds(node: dict[str, Any], operands: Sequence[Shape], output: Shape) -> int:
    op = node["op"]
    if op == "Deconvolution":
        return math.prod(operands[0]) * math.prod(operands[1][1:])
    if op in ("dot", "batch_dot"):
        return math.prod(output) * operands[0][(0 if op == "dot" else -2) if is_set(node, "transpose_a") else -1]
    if op == "RNN":  # each weight is used once for each step of each sequence
        return math.prod(operands[0][:2]) * math.prod(operands[1])
    return math.prod(output) * math.prod(operands[1][1:])


def totals(layers: Sequence[Layer]) -> dict[str, int | None]:
    """The network's parameters and FLOPs; None if any layer's are unknown."""
    columns = {key: [getattr(layer, key) for layer in layers] for key in ("parameters", "flops")}
    return {key: None if None in counts else sum(counts) for key, counts in columns.items()}


def format_layers(layers: Sequence[Layer]) -> str:
    """A table of the layers, and a line of totals."""
    rows = [
        (
            layer.name,
            layer.op,
            "?" if layer.shape is None else shape_text(layer.shape),
            *("" if count == 0 else _count_text(count) for count in (layer.parameters, layer.flops)),
        )
        for layer in layers
    ]
    parameters, flops = map(_count_text, totals(layers).values())
    table = format_table(("output", "operator", "shape", "parameters", "FLOPs"), rows, left=3)
    return f"{table}\n{len(layers):,} outputs, {parameters} parameters, {flops} FLOPs a sample"


def _count_text(count: int | None) -> str:
    return "?" if count is None else f"{count:,}"
