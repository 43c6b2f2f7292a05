"""Rewrites of any symbol, built-in or not. Each returns a new symbol and leaves weights' names as they are."""

import json
from collections.abc import Collection
from typing import Any

from mxbase.errors import InputError, did_you_mean
from mxcompat.engine import mx
from symbols import blocks, ends
from symbols.model import Task

# The operators that start a gradient, and the attribute that scales it.
LOSS_SCALES = {
    "SoftmaxOutput": "grad_scale",
    "LinearRegressionOutput": "grad_scale",
    "MAERegressionOutput": "grad_scale",
    "LogisticRegressionOutput": "grad_scale",
    "MakeLoss": "grad_scale",
    "make_loss": "grad_scale",
    "SVMOutput": "regularization_coefficient",
}
PLAIN_SOFTMAXES = ("softmax", "log_softmax", "SoftmaxActivation")


def with_label_smoothing(symbol: Any, alpha: float) -> Any:
    """Every softmax loss moves `alpha` of the true class's probability to the other classes, in equal parts."""
    if not alpha:
        return symbol
    graph = graph_of(symbol)
    heads = [node for node in graph["nodes"] if node["op"] == "SoftmaxOutput"]
    if not heads:
        raise InputError("label_smoothing needs a SoftmaxOutput head, and the model has none; remove label_smoothing")
    for node in heads:
        if node["attrs"].get("multi_output", "0").lower() in ("1", "true"):
            raise InputError(
                f"label_smoothing: MXNet does not smooth the labels of a per-pixel head such as {node['name']}; "
                "remove label_smoothing"
            )
        node["attrs"]["smooth_alpha"] = repr(float(alpha))
    return symbol_of(graph)


def with_loss_scale(symbol: Any, scale: float) -> Any:
    """Every gradient is `scale` times as large, and the outputs are the same."""
    graph = graph_of(symbol)
    for node in graph["nodes"]:
        if attribute := LOSS_SCALES.get(node["op"]):
            node["attrs"][attribute] = repr(float(node["attrs"].get(attribute, 1)) * scale)
            if node["op"] == "make_loss":  # it has no scale, and is otherwise the same operator
                node["op"] = "MakeLoss"
    return symbol_of(graph)


def to_float16(symbol: Any, input_names: Collection[str], label_names: Collection[str] = ()) -> Any:
    """Compute in float16 between float32 inputs and float32 losses. MXNet keeps BatchNorm's parameters in float32.

    `label_names` matter for a hand-written loss: whatever is computed from a label stays in float32.
    """
    graph = graph_of(symbol)
    nodes = graph["nodes"]
    taken = {node["name"] for node in nodes}
    outputs = {head[0] for head in graph["heads"]}
    half: set[int] = set()
    full: set[int] = set()
    casts: dict[tuple[int, int], int] = {}

    def cast(entry: list[int], dtype: str) -> list[int]:
        key = (entry[0], entry[1])
        if key not in casts:
            name = _unused(f"{nodes[entry[0]]['name']}_{dtype}", taken)
            taken.add(name)
            casts[key] = len(nodes)
            nodes.append({"op": "Cast", "name": name, "attrs": {"dtype": dtype}, "inputs": [entry]})
        return [casts[key], 0, 0]

    inputs = {index for index, node in enumerate(nodes) if node["op"] == "null" and node["name"] in input_names}
    for index, node in enumerate(nodes[:]):
        sources = {entry[0] for entry in node["inputs"]}
        if node["op"] == "null":
            node["attrs"].pop("__dtype__", None)  # Gluon's exports pin every weight to float32
            if node["name"] in label_names:
                full.add(index)
        elif node["op"] == "Embedding":
            raise InputError(f"float16 cannot hold the indices that {node['name']} looks up; train in float32")
        elif node["op"] in LOSS_SCALES or sources & full or (node["op"] == "BlockGrad" and index in outputs):
            full.add(index)
            node["inputs"] = [cast(entry, "float32") if entry[0] in half else entry for entry in node["inputs"]]
        elif sources & (half | inputs):
            half.add(index)
            node["inputs"] = [cast(entry, "float16") if entry[0] in inputs else entry for entry in node["inputs"]]
    return symbol_of(graph)


def with_loss_head(symbol: Any, task: Task) -> Any:
    """A symbol that can be trained: this one if it has a loss, or else its scores under a softmax loss."""
    graph = graph_of(symbol)
    nodes = graph["nodes"]
    if any(node["op"] in LOSS_SCALES for node in nodes):
        return symbol
    if len(graph["heads"]) != 1:
        raise InputError(
            f"the model has no loss and several outputs ({', '.join(symbol.list_outputs())}); "
            "give each a loss, such as SoftmaxOutput, in a factory"
        )
    if (last := nodes[graph["heads"][0][0]])["op"] in PLAIN_SOFTMAXES:
        graph["heads"] = last["inputs"][:1]
    scores = symbol_of(graph)
    taken = _names(scores)
    if len(ends.first_label(task)[1]) < 2 and len(_sample_shape(scores, task)) > 1:
        scores = mx.sym.Flatten(scores, name=_unused("scores_flatten", taken))
    return ends.softmax_head(scores, task, _unused("softmax", taken))


def with_new_head(symbol: Any, layer: str, task: Task) -> Any:
    """The network up to `layer`, under a fresh classifier whose weights have names that `symbol` does not use.

    Feature maps are averaged for a class a sample, and scored pixel by pixel for masks.
    """
    features = _cut(symbol, layer)
    old_names = _names(symbol)
    prefix = _unused("new", {name.partition("_")[0] for name in old_names})
    head = _unused("softmax", _names(features))
    shape = _sample_shape(features, task)
    mask = ends.first_label(task)[1]
    if len(mask) != 2:
        if len(shape) == 3:
            features = blocks.global_average(features, f"{prefix}_pool")
        return ends.classifier(features, task, f"{prefix}_fc", head)
    if len(shape) != 3:
        raise InputError(f"{layer} has shape {shape}, with no pixels to label; cut at a layer before the last pooling")
    classes = ends.class_count(task)
    scores = blocks.pixel_scores(features, classes, f"{prefix}_score")
    if shape[1:] != mask:
        needed = max(-(-wanted // side) for wanted, side in zip(mask, shape[1:], strict=True))
        factor = max(2, 1 << (needed - 1).bit_length())
        if shape[1] > mask[0] or shape[2] > mask[1]:
            raise InputError(f"{layer} is {shape[1:]}, larger than the masks, {mask}; cut later, or lower mask_stride")
        like = features.get_internals()[next(iter(task.inputs))]
        if (stride := ends.mask_stride(task, f"cut at {layer}", 64)) > 1:
            like = mx.sym.Pooling(like, kernel=(1, 1), stride=(stride, stride), pool_type="avg", name=f"{prefix}_grid")
        scores = blocks.bilinear_upsample(scores, classes, factor, like, f"{prefix}_upscore")
    return ends.softmax_head(scores, task, head)


def _cut(symbol: Any, layer: str) -> Any:
    internals = symbol.get_internals()
    variables = set(symbol.list_inputs())
    outputs = {name: index for index, name in enumerate(internals.list_outputs()) if name not in variables}
    layers = [name.removesuffix("_output") for name in outputs]
    index = outputs.get(layer, outputs.get(f"{layer}_output"))
    if index is None:
        hint = did_you_mean(layer.removesuffix("_output"), layers, count=3) or f"; it ends in {', '.join(layers[-5:])}"
        raise InputError(f"the model has no layer {layer}{hint} (`mxtrain layers` lists them all)")
    if any(node["op"] in LOSS_SCALES for node in graph_of(internals[index])["nodes"]):
        raise InputError(f"{layer} is the old loss; cut at an earlier layer, such as {', '.join(layers[-4:-2])}")
    return internals[index]


def _sample_shape(output: Any, task: Task) -> tuple[int, ...]:
    arguments = output.list_arguments()
    shapes = {name: (1, *shape) for name, shape in task.inputs.items() if name in arguments}
    try:
        shape = output.infer_shape_partial(**shapes)[1][0] if shapes else None
    except mx.MXNetError as error:
        raise InputError(f"the model cannot take inputs of {dict(task.inputs)}: {str(error).strip()}") from None
    if not shape or not all(shape):
        raise InputError(f"the model reads {arguments[0]}, but the data gives {', '.join(task.inputs)}; rename one")
    return tuple(shape[1:])


def graph_of(symbol: Any) -> dict[str, Any]:
    """The symbol's JSON, in which every node has `attrs`."""
    graph: dict[str, Any] = json.loads(symbol.tojson())
    for node in graph["nodes"]:
        node.setdefault("attrs", {})
    return graph


def symbol_of(graph: dict[str, Any]) -> Any:
    """MXNet links nodes by index after it has read them all, so new ones may come last and unused ones may stay."""
    return mx.sym.load_json(json.dumps({key: value for key, value in graph.items() if key != "node_row_ptr"}))


def _names(symbol: Any) -> set[str]:
    return {node["name"] for node in graph_of(symbol)["nodes"]}


def _unused(name: str, taken: Collection[str]) -> str:
    candidate, number = name, 1
    while candidate in taken:
        number += 1
        candidate = f"{name}{number}"
    return candidate
