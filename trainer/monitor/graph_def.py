"""A symbol as the GraphDef that TensorBoard's Graphs tab draws."""

import re
from collections.abc import Mapping

from tensorboard.compat.proto.graph_pb2 import GraphDef

from symbols.graph import Graph, Shape

# Numbered leading parts of a name, such as stage3_unit2_, become boxes that open on a click.
_SCOPE = re.compile(r"([A-Za-z]+_?\d+[a-z]?)_(?=[A-Za-z])")


def graph_def(graph: Graph, shapes: Mapping[str, Shape]) -> GraphDef:
    """`shapes` are those of the graph's internal outputs."""
    paths = {node: _SCOPE.sub(r"\1/", node.name) for node in graph.nodes}
    for node in graph.layers:
        for source, _ in node.inputs:
            if source.is_variable and source.name.startswith(f"{node.name}_"):
                paths[source] = f"{paths[node]}/{source.name.removeprefix(node.name + '_')}"
    seen: set[str] = set()
    for index, (node, path) in enumerate(paths.items()):  # a variable may have a layer's name
        paths[node] = f"{path}_{index}" if path in seen else path
        seen.add(path)

    drawing = GraphDef(versions={"producer": 22})
    for node, path in paths.items():
        inputs = [paths[link.node] for link in node.inputs]
        drawn = drawing.node.add(name=path, op="Variable" if node.is_variable else node.op, input=inputs)
        for key, value in node.attrs.items():
            drawn.attr[key].s = value.encode()
        if shape := shapes.get(node.links[0].name):
            drawn.attr["_output_shapes"].list.shape.add(dim=[{"size": size} for size in shape])
    return drawing
