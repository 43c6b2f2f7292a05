"""The layers of a saved network, with or without its weights."""

from pathlib import Path

from mxbase.errors import InputError
from symbols.graph import Graph
from symbols.graph.layers import Layer, describe_layers
from trainer.backends.choice import choose_backend
from trainer.checkpoints.locate import Epoch, locate
from trainer.checkpoints.reading import read_tensors
from trainer.inference.run_notes import Shapes, input_shapes, read_data_info


def list_layers(
    checkpoint: str | Path,
    *,
    epoch: Epoch = None,
    symbol: str | Path | None = None,
    shape: Shapes = None,
    backend: str = "auto",
) -> list[Layer]:
    """Every internal output, in the order they run. Figures that need an input shape are None without one."""
    found = locate(checkpoint, epoch, symbol)
    engine, where, info = choose_backend(backend), str(found.require_symbol()), read_data_info(found)
    graph = engine.accept(Graph.load(where), where)
    others = {*graph.learnt, *graph.labels}
    try:
        stored = {tensor.name: tensor.shape for tensor in read_tensors(found, verify=False)}
    except InputError:  # the network can be described without weights, as when they are still a Git LFS pointer
        stored = {}
    arguments = graph.arguments
    inputs = [name for name in arguments if name in (info.inputs or set(arguments) - others - set(stored))]
    batch = {name: (1, *each) for name, each in input_shapes(inputs, shape, info).items()}
    return describe_layers(graph, stored | engine.shapes(graph.internals, batch, where), inputs)
