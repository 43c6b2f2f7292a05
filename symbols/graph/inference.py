"""A training graph as inference needs it: in float32, with outputs that need no labels."""

from collections.abc import Collection
from dataclasses import replace

from symbols.graph.graph import Graph
from symbols.graph.node import Link, Node
from symbols.graph.operators import Trait

_FLOAT_TYPES = (0, 1, 2)  # MXNet's numbers for float32, float64 and float16
_MEANINGS = {
    **dict.fromkeys(("SoftmaxOutput", "SoftmaxActivation", "softmax"), "probabilities"),
    **dict.fromkeys(("LogisticRegressionOutput", "sigmoid"), "sigmoid"),
    **dict.fromkeys(("LinearRegressionOutput", "MAERegressionOutput"), "values"),
}


def for_inference(graph: Graph) -> Graph:
    """Each loss head becomes the operator that gives the same output without a label, under the same name."""

    def plain(node: Node) -> Node:
        if node.has(Trait.LABELLED_LOSS):
            return _without_label(node)
        # MXNet has no float16 convolution for the CPU, and weights reach the network as dense float32.
        if node.get("dtype") in ("float16", "float64"):
            node = node.with_attrs(dtype="float32")
        if node.get("__dtype__") in _FLOAT_TYPES:
            node = node.with_attrs(__dtype__=None)
        return node.with_attrs(__storage_type__=None)

    return graph.rewrite(plain)


def _without_label(loss: Node) -> Node:
    scores = loss.inputs[0]
    bare = replace(loss, attrs={}, inputs=(scores,))
    if loss.op != "SoftmaxOutput":
        return replace(bare, op="sigmoid" if loss.op == "LogisticRegressionOutput" else "_copy")
    is_flat = scores.node.op in ("Flatten", "FullyConnected") and scores.node.get("flatten", True)
    if loss.get("multi_output") or loss.get("preserve_shape") or is_flat:
        return replace(bare, op="softmax").with_attrs(axis=1 if loss.get("multi_output") else -1)
    # This softmax runs over all of a sample's values. (MKLDNN's takes the last axis, so Cx1x1 comes out all ones.)
    source = scores
    for op in ("Flatten", "softmax"):
        source = Link(Node(op, f"{loss.name}.{op}", {}, (source,)))
    return replace(bare, op="reshape_like", inputs=(source, scores))


def usable_outputs(graph: Graph, labels: Collection[str]) -> list[str]:
    """The outputs that are no loss and need none of `labels`."""
    needy = graph.reached_from(lambda node: node.has(Trait.OWN_LOSS) or (node.is_variable and node.name in labels))
    return [end.name for end in graph.ends if end.node not in needy]


def output_meanings(graph: Graph) -> dict[str, str]:
    """What each output holds: `probabilities`, `sigmoid`, a regression's `values`, or else raw `scores`."""
    meanings = {}
    for end in graph.ends:
        node = end.node
        while node.has(Trait.KEEPS_ORDER) or node.op == "transpose":
            node = node.source()
        meanings[end.name] = _MEANINGS.get(node.get("act_type", node.op), "scores")
    return meanings
