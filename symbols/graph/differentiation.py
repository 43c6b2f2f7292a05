"""Any part of a graph as something that has gradients, for checking one backend against another."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from symbols.graph.graph import Graph, Shape, unused_name
from symbols.graph.meanings import detections
from symbols.graph.node import Link, Node
from symbols.graph.operators import VARIABLE, Trait


def with_losses_on(
    graph: Graph, computable: Collection[str], shapes: Mapping[str, Shape]
) -> tuple[Graph, dict[str, Shape]]:
    """The graph's own losses, as far as they are `computable`, and a made-up one wherever else that part ends.

    A made-up loss is an output times a new input, whose shape is returned. A detector's operators have no gradient.
    """
    detected, known = detections(graph), set(computable)
    outside = graph.reached_from(
        lambda node: node in detected or Link(node).name not in (known if node.inputs else shapes)
    )
    borders = [*graph.ends, *(link for node in graph.layers if node in outside for link in node.inputs)]
    ends, slopes = [], dict[str, Shape]()
    for link in dict.fromkeys(link for link in borders if link.node not in outside and not link.node.is_variable):
        if not link.node.has(Trait.LOSS):
            slopes[name := unused_name(f"{link.name}_slope", graph.variables)] = shapes[link.name]
            product = Node("elemwise_mul", f"{name}_product", {}, (link, Link(Node(VARIABLE, name))))
            link = Link(Node("MakeLoss", f"{name}_loss", {}, (Link(product),)))
        ends.append(link)
    return Graph(ends), slopes


def with_taps(graph: Graph, shapes: Mapping[str, Shape]) -> tuple[Graph, dict[str, tuple[str, Shape]]]:
    """Adds a new variable to each computed input of a layer. At zero, it gets that input's gradient."""
    taps: dict[str, tuple[str, Shape]] = {}  # each one's layer and shape

    def tapped(node: Node) -> Node:
        inputs = list(node.inputs)
        for at, link in enumerate(inputs):
            if not link.node.is_variable and link.name in shapes:
                taps[name := unused_name(f"{link.name}_tap", {*graph.variables, *taps})] = (
                    node.name,
                    shapes[link.name],
                )
                inputs[at] = Link(Node("elemwise_add", f"{name}ped", {}, (link, Link(Node(VARIABLE, name)))))
        return replace(node, inputs=tuple(inputs))

    return graph.rewrite(tapped), taps


def in_type(graph: Graph, dtype: str) -> Graph:
    """Every floating-point value is of this type, if the inputs and weights are."""

    def retyped(node: Node) -> Node:
        node = node.with_attrs(__dtype__=None, __storage_type__=None)
        makes_values = not node.is_variable and (not node.inputs or node.op in ("one_hot", "Embedding"))
        is_float = str(node.get("dtype", "float32" if makes_values else "")).startswith("float")
        return node.with_attrs(dtype=dtype) if is_float and not node.is_variable else node

    return graph.rewrite(retyped)
