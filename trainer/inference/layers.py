"""The layers of a saved network, with or without its weights."""

from pathlib import Path

from mxbase.errors import InputError
from symbols.graph.files import label_names, load_symbol
from symbols.graph.inference import weight_names
from symbols.graph.layers import Layer, describe_layers
from trainer.checkpoints.locate import Epoch, locate
from trainer.checkpoints.reading import read_tensors
from trainer.inference.run_notes import Shapes, input_shapes, read_data_info


def list_layers(
    checkpoint: str | Path, *, epoch: Epoch = None, symbol: str | Path | None = None, shape: Shapes = None
) -> list[Layer]:
    """Every internal output, in the order they run. Figures that need an input shape are None without one."""
    found = locate(checkpoint, epoch, symbol)
    network, info = load_symbol(found.require_symbol()), read_data_info(found)
    others = weight_names(network) | set(label_names(network))
    try:
        stored = {tensor.name: tensor.shape for tensor in read_tensors(found, verify=False)}
    except InputError:  # the network can be described without weights, as when they are still a Git LFS pointer
        stored = {}
    arguments = network.list_arguments()
    inputs = [name for name in arguments if name in (info.inputs or set(arguments) - others - set(stored))]
    shapes = input_shapes(inputs, shape, info)
    return describe_layers(network, {name: shapes.get(name) for name in inputs}, str(found.symbol), stored)
