"""Loads `-symbol.json` files of any age, and words MXNet's complaints about a network for its user."""

import contextlib
import io
import json
import re
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from mxbase.errors import InputError
from mxbase.files import read_text
from mxcompat.engine import mx

Shape = tuple[int, ...]
MAX_SYMBOL_BYTES = 2**26
LOSS_HEADS = (
    *("SoftmaxOutput", "Softmax", "SVMOutput"),
    *("LinearRegressionOutput", "LogisticRegressionOutput", "MAERegressionOutput"),
)


def load_symbol(path: str | Path) -> Any:
    """The network in a symbol file. MXNet upgrades the files of its early releases as it loads them."""
    text = read_text(Path(path), MAX_SYMBOL_BYTES)
    if text.startswith("version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, not the network; fetch it with `git lfs pull`")
    try:
        graph = json.loads(text)
        _check_links(graph)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{error.lineno}: not valid JSON ({error.msg}); is the file cut short?") from None
    except (LookupError, TypeError, ValueError, RecursionError):
        raise InputError(f"{path} is not an MXNet symbol file: it needs `nodes` and `heads` that link up") from None
    try:
        symbol = mx.sym.load_json(text)
    except mx.MXNetError as error:
        raise InputError(f"{path}: MXNet {mx.__version__} cannot load this network: {engine_message(error)}") from None
    _check_slots(json.loads(symbol.tojson()), path)
    return symbol


def _check_links(graph: Any) -> None:
    """MXNet follows a file's node numbers unchecked, and crashes the process on one that leads nowhere."""
    nodes = graph["nodes"]
    links = [(link[0], position) for position, node in enumerate(nodes) for link in node["inputs"]]
    links += [(number, len(nodes)) for number in [*(head[0] for head in graph["heads"]), *graph["arg_nodes"]]]
    named = all(node["name"] is not None and node["op"] for node in nodes)
    if not named or not graph["heads"] or not all(0 <= number < limit for number, limit in links):
        raise ValueError


def _check_slots(graph: Any, path: str | Path) -> None:
    """Nor does it check which of a node's outputs a link takes, or that a loss has its label."""
    nodes, first_outputs = graph["nodes"], graph["node_row_ptr"]
    for number, slot, *_ in [*graph["heads"], *(link for node in nodes for link in node["inputs"])]:
        if slot >= first_outputs[number + 1] - first_outputs[number]:
            raise InputError(
                f"{path} is damaged: it reads output {slot} of {nodes[number]['name']}, which has none such"
            )
    for node in nodes:
        if node["op"] in LOSS_HEADS and len(node["inputs"]) != 2:
            raise InputError(f"{path} is damaged: the loss {node['name']} needs two inputs, its scores and its label")


def engine_message(error: Exception) -> str:
    """An MXNetError on one line, without its C++ stack trace, time stamps and source positions."""
    text = str(error).split("Stack trace:")[0].rpartition("MXNetError: ")[2]
    text = re.sub(r"Possible Arguments:.*, (?=in operator)", "", text, flags=re.DOTALL)
    text = re.sub(r"\[\d\d:\d\d:\d\d\] \S+:\d+: ", "", text)
    return " ".join(re.sub(r"Check failed: [^\n]*?: +(?=[A-Za-z])", "", text).split())


@contextlib.contextmanager
def explaining(symbol: Any, shapes: Mapping[str, Shape], where: str = "the network") -> Iterator[None]:
    """Turn MXNet's failure to infer shapes or bind, given `shapes` with their batch axis, into an `InputError`."""
    try:
        with _quietly():
            yield
    except (mx.MXNetError, RuntimeError) as error:
        given = ", ".join(f"{name} {tuple(shape)}" for name, shape in shapes.items())
        message = re.sub(r"^.*?Error in operator (\S+): ", r"layer \1: ", engine_message(error))
        raise InputError(f"{where} does not fit {given}: {message}{_pooling_hint(symbol, shapes)}") from None


def infer_shapes(symbol: Any, shapes: Mapping[str, Shape], where: str = "the network") -> dict[str, Shape]:
    """The shape of each argument, auxiliary state and output that follows from `shapes`, batch axis included."""
    arguments = symbol.list_arguments()
    shapes = {name: tuple(shape) for name, shape in shapes.items() if name in arguments}
    with explaining(symbol, shapes, where):
        inferred = symbol.infer_shape_partial(**shapes)
    names = (arguments, symbol.list_outputs(), symbol.list_auxiliary_states())
    return {
        name: tuple(map(int, shape))
        for group, group_shapes in zip(names, inferred, strict=True)
        for name, shape in zip(group, group_shapes, strict=True)
        if shape and all(shape)
    }


def label_names(symbol: Any) -> list[str]:
    """The variables that hold labels: those that feed a loss head's label slot, or are named as MXNet names them."""
    nodes = json.loads(symbol.tojson())["nodes"]
    fed = {nodes[node["inputs"][1][0]]["name"] for node in nodes if node["op"] in LOSS_HEADS}
    return [name for name in symbol.list_arguments() if name in fed or name == "label" or name.endswith("_label")]


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    # MXNet prints the arguments of a failed shape inference to standard output, where our results go.
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def _pooling_hint(symbol: Any, shapes: Mapping[str, Shape]) -> str:
    """Early MXNet rounded pooled sizes up, and later ones round down. Say so if rounding up fixes the network."""
    graph = json.loads(symbol.tojson())
    pools = [node for node in graph["nodes"] if node["op"] == "Pooling"]
    undecided = [node for node in pools if "pooling_convention" not in node.setdefault("attrs", {})]
    if not undecided:
        return ""
    for node in undecided:
        node["attrs"]["pooling_convention"] = "full"
    try:
        with _quietly():
            mx.sym.load_json(json.dumps(graph)).infer_shape_partial(**shapes)
    except mx.MXNetError:
        return ""
    return (
        ". It fits when pooling rounds sizes up, as early MXNet did: if the symbol file is that old, "
        'add "pooling_convention": "full" to the parameters of each Pooling node'
    )
