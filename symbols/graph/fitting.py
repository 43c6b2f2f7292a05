"""Fits a graph to the shapes of its inputs and weights, the way that its file's generation of MXNet did."""

import logging
from collections.abc import Callable, Mapping

from mxbase.errors import InputError
from symbols.graph.graph import Graph, Shape

InferShapes = Callable[[Graph, Mapping[str, Shape], str], dict[str, Shape]]  # a backend's `shapes`


def fitted(graph: Graph, known: Mapping[str, Shape], where: str, infer: InferShapes) -> tuple[Graph, dict[str, Shape]]:
    """The graph to compute with, and the shapes of its variables and internal outputs.

    Before 0.8, MXNet rounded pooled sizes up. Its files do not say so, but many fit no other way.
    """
    try:
        return graph, infer(graph.internals, known, where)
    except InputError as error:
        undecided = [node for node in graph.layers if node.op == "Pooling" and "pooling_convention" not in node.attrs]
        if not undecided:
            raise
        names = {node.name for node in undecided}
        rounded = graph.rewrite(lambda node: node.with_attrs(pooling_convention="full") if node.name in names else None)
        try:
            shapes = infer(rounded.internals, known, where)
        except InputError:
            raise error from None
        if not all(node.early for node in undecided):
            raise InputError(
                f"{error}. It fits when pooling rounds sizes up, as early MXNet did: if that is meant, "
                'give each Pooling pooling_convention="full"'
            ) from None
    logging.getLogger("mxtrain").warning(
        f"{where} is in an early format and fits only when pooling rounds sizes up, as MXNet did before 0.8; so it does"
    )
    return rounded, shapes
