"""Converts a network with MXNet's ONNX exporter, and steers around what that exporter gets wrong."""

import json
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx

from mxbase.errors import InputError
from mxcompat import private
from mxcompat.engine import mx
from symbols.graph.files import Shape, infer_shapes
from symbols.graph.inference import is_set
from symbols.graph.rewrites import graph_of, symbol_of
from trainer.inference.network import Network

OPSET = 13
IR_VERSION = 7  # the file format that came with that opset
BATCH_AXIS = "batch"
# The exporter compares flags with the text "True", and takes an absent one for false whatever MXNet's default is.
FLAG_DEFAULTS = {
    "Convolution": {"no_bias": False},
    "Deconvolution": {"no_bias": True},
    "FullyConnected": {"no_bias": False, "flatten": True},
    "Pooling": {"global_pool": False, "count_include_pad": True},
}


def to_onnx(network: Network, shapes: Mapping[str, Shape]) -> onnx.ModelProto:
    """The network for samples of `shapes`, in batches of any size."""
    batched = {name: (2, *shapes[name]) for name in network.inputs}
    known = infer_shapes(network.symbol.get_internals(), batched, network.where)
    graph, weights = graph_of(network.symbol), dict(network.weights)
    for node in graph["nodes"]:
        operands = [graph["nodes"][link[0]]["name"] for link in node["inputs"]]
        axes = len(known.get(f"{node['name']}_output", ()))
        _spell_out(node)
        if node["op"] == "BatchNorm" and is_set(node, "fix_gamma", True):
            # MXNet ignores the stored gamma then, but the exporter would use it.
            weights[operands[1]] = np.ones_like(weights[operands[1]])
        elif node["op"] == "SoftmaxActivation":
            node.update(op="softmax", attrs={"axis": "1" if node["attrs"].get("mode") == "channel" else "-1"})
        elif node["op"] == "LeakyReLU" and node["attrs"].get("act_type") == "prelu":
            # ONNX would lay the slopes along the last axis, not the channels.
            slopes = weights[operands[1]]
            weights[operands[1]] = slopes.reshape(-1, *[1] * (axes - 2)) if slopes.ndim == 1 else slopes
    converted = _convert(
        symbol_of(graph), {**batched, **{n: a.shape for n, a in network.weights.items()}}, network.where
    )
    converted.initializer.extend(onnx.numpy_helper.from_array(values, name) for name, values in weights.items())
    _declare_ends(converted, network, batched)
    opsets = [onnx.helper.make_opsetid("", OPSET)]
    model = onnx.helper.make_model(converted, opset_imports=opsets, ir_version=IR_VERSION, producer_name="mxtrain")
    notes = {"class_names": network.info.class_names, "preprocessing": network.info.preprocessing}
    onnx.helper.set_model_props(model, {key: json.dumps(note, default=vars) for key, note in notes.items() if note})
    return model


def _spell_out(node: dict[str, Any]) -> None:
    attributes = node["attrs"]
    for flag, default in FLAG_DEFAULTS.get(node["op"], {}).items():
        attributes[flag] = str(is_set(node, flag, default))
    # Old files and Gluon write out "not set", which the exporter takes for a setting it does not support.
    for key in ("layout", "target_shape"):
        if attributes.get(key, "").replace(" ", "") in ("None", "()", "(0,0)"):
            del attributes[key]


def _convert(symbol: Any, shapes: Mapping[str, Shape], where: str) -> Any:
    """The graph with its weights as inputs: the exporter would copy them through Python lists, which is slow."""
    supported = {"null", *mx.onnx.get_operator_support(OPSET)}
    if stuck := [f"{node['op']} ({node['name']})" for node in graph_of(symbol)["nodes"] if node["op"] not in supported]:
        raise InputError(
            f"{where}: MXNet's exporter cannot convert {', '.join(stuck[:5])}; export an earlier layer with --output"
        )
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the exporter uses names that ONNX has deprecated
            return private.onnx_graph(symbol, [shapes[name] for name in symbol.list_inputs()], OPSET)
    except Exception as error:  # its converters refuse with every kind of error, bare assertions included
        raise InputError(f"{where}: MXNet's exporter failed: {type(error).__name__}: {error}") from error


def _declare_ends(graph: Any, network: Network, shapes: Mapping[str, Shape]) -> None:
    """Only real inputs are inputs, outputs come in the network's order, and both have a free batch axis."""
    sizes = [network.check_shapes({name: (rows, *shape[1:]) for name, shape in shapes.items()}) for rows in (2, 3)]

    def declared(name: str, onnx_name: str, element: int) -> Any:
        pairs = zip(sizes[0][name], sizes[1][name], strict=True)
        axes = [two if two == three else BATCH_AXIS if (two, three) == (2, 3) else None for two, three in pairs]
        return onnx.helper.make_tensor_value_info(onnx_name, element, axes)

    found = {output.name: output.type.tensor_type.elem_type for output in graph.output}
    outputs = []
    for name in network.outputs:
        if (short := name.replace("_output", "")) not in found:
            raise InputError(f"{network.where}: MXNet's exporter lost the output {name}; choose others with --output")
        outputs.append(declared(name, short, found[short]))
    used = {name for node in graph.node for name in node.input}
    constants = [tensor for tensor in graph.initializer if tensor.name in used]
    del graph.input[:], graph.output[:], graph.initializer[:]
    graph.input.extend(declared(name, name, onnx.TensorProto.FLOAT) for name in network.inputs)
    graph.output.extend(outputs)
    graph.initializer.extend(constants)
