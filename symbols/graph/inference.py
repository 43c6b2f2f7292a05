"""A training graph as inference needs it: in float32, with outputs that need no labels."""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

from symbols.graph.files import LOSS_HEADS
from symbols.graph.rewrites import graph_of, symbol_of

LOSSES = ("MakeLoss", "make_loss")
_FLOAT_TYPES = ("0", "1", "2")  # MXNet's numbers for float32, float64 and float16
_PASSING = {"reshape", "flatten", "cast", "amp_cast", "blockgrad", "_copy", "identity", "squeeze", "transpose"}
_MEANINGS = {
    **dict.fromkeys(("SoftmaxOutput", "Softmax", "SoftmaxActivation", "softmax"), "probabilities"),
    **dict.fromkeys(("LogisticRegressionOutput", "sigmoid"), "sigmoid"),
    **dict.fromkeys(("LinearRegressionOutput", "MAERegressionOutput"), "values"),
}
# Operators whose inputs after the first are learnt, and the endings that MXNet and Gluon give learnt variables.
_WITH_WEIGHTS = ("Convolution", "Deconvolution", "FullyConnected", "BatchNorm", "Embedding", "LeakyReLU")
_WEIGHT_ENDINGS = ("_weight", "_bias", "_gamma", "_beta", "_alpha", "_parameters")


def for_inference(symbol: Any) -> Any:
    """Each loss head becomes the operator that gives the same output without a label, under the same name."""
    graph = graph_of(symbol)
    for node in list(graph["nodes"]):
        attributes = node["attrs"]
        if node["op"] in LOSS_HEADS:
            _drop_label(graph["nodes"], node)
        # MXNet has no float16 convolution for the CPU, and weights reach the network as dense float32.
        if attributes.get("dtype") in ("float16", "float64"):
            attributes["dtype"] = "float32"
        if attributes.get("__dtype__") in _FLOAT_TYPES:
            del attributes["__dtype__"]
        attributes.pop("__storage_type__", None)
    return symbol_of(graph)


def _drop_label(nodes: list[dict[str, Any]], head: dict[str, Any]) -> None:
    scores = head["inputs"][0]
    if head["op"] not in ("SoftmaxOutput", "Softmax"):
        head.update(op="sigmoid" if head["op"] == "LogisticRegressionOutput" else "_copy", attrs={}, inputs=[scores])
    elif is_set(head, "multi_output"):
        head.update(op="softmax", attrs={"axis": "1"}, inputs=[scores])
    elif is_set(head, "preserve_shape") or _is_flat(nodes[scores[0]]):
        head.update(op="softmax", attrs={"axis": "-1"}, inputs=[scores])
    else:
        # This softmax runs over all of a sample's values. (MKLDNN's takes the last axis, so Cx1x1 comes out all ones.)
        source = scores
        for op in ("Flatten", "softmax"):
            nodes.append({"op": op, "name": f"{head['name']}.{op}", "attrs": {}, "inputs": [source]})
            source = [len(nodes) - 1, 0, 0]
        head.update(op="reshape_like", attrs={}, inputs=[source, scores])


def _is_flat(node: dict[str, Any]) -> bool:
    return node["op"] in ("Flatten", "FullyConnected") and is_set(node, "flatten", True)


def usable_outputs(symbol: Any, labels: Collection[str]) -> dict[str, int]:
    """The position of each of `symbol`'s outputs that is no loss and needs none of `labels`, by name."""
    graph = graph_of(symbol)
    needy: set[int] = set()
    for number, node in enumerate(graph["nodes"]):
        is_label = node["op"] == "null" and node["name"] in labels
        if is_label or node["op"] in LOSSES or any(link[0] in needy for link in node["inputs"]):
            needy.add(number)
    heads = enumerate(zip(symbol.list_outputs(), graph["heads"], strict=True))
    return {name: position for position, (name, head) in heads if head[0] not in needy}


def weight_names(symbol: Any) -> set[str]:
    """The variables that are plainly learnt, and so can never be taken for inputs when a checkpoint lacks them."""
    nodes = graph_of(symbol)["nodes"]
    learnt = {nodes[link[0]]["name"] for node in nodes if node["op"] in _WITH_WEIGHTS for link in node["inputs"][1:]}
    arguments = {name for name in symbol.list_arguments() if name in learnt or name.endswith(_WEIGHT_ENDINGS)}
    return arguments | set(symbol.list_auxiliary_states())


def output_meanings(symbol: Any) -> dict[str, str]:
    """What each output holds: `probabilities`, `sigmoid`, a regression's `values`, or else raw `scores`."""
    graph = graph_of(symbol)
    meanings = {}
    for name, head in zip(symbol.list_outputs(), graph["heads"], strict=True):
        node = graph["nodes"][head[0]]
        while node["op"].lower() in _PASSING:
            node = graph["nodes"][node["inputs"][0][0]]
        meanings[name] = _MEANINGS.get(node["attrs"].get("act_type", node["op"]), "scores")
    return meanings


def with_unique_names(symbol: Any) -> Any:
    """MXNet lets operators share a name, so that outputs could be mixed up. The second `fwd` becomes `fwd#2`."""
    graph = graph_of(symbol)
    seen: Counter[str] = Counter()
    for node in graph["nodes"]:
        if node["op"] != "null":
            seen[node["name"]] += 1
            if seen[node["name"]] > 1:
                node["name"] += f"#{seen[node['name']]}"
    return symbol_of(graph)


def is_set(node: Mapping[str, Any], flag: str, default: bool = False) -> bool:
    return str(node["attrs"].get(flag, default)).lower() in ("1", "true")
