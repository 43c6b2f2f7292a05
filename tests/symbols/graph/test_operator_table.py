"""The operator table against MXNet's own registry."""

import ast
import re

import pytest

from symbols.graph import Node
from symbols.graph.operators import HINTS, OPERATORS
from symbols.graph.signature import REQUIRED
from tests.helpers.frameworks import mx

GPU_ONLY = {"CuDNNBatchNorm"}
# Deliberately not MXNet's default: its None means True.
OUR_DEFAULTS = {("Pooling", "count_include_pad"): True}
UNLISTED = {"min_calib_range", "max_calib_range"}  # of quantized networks


def function_of(name):
    if name.startswith("_contrib_"):
        return getattr(mx.sym.contrib, name.removeprefix("_contrib_"))
    return getattr(mx.sym._internal if name.startswith("_") else mx.sym.op, name)


def registered_attributes(op):
    """Each with its default, in order."""
    found = mx.operator.get_operator_arguments(op)
    return {
        name: ast.literal_eval(default[1].replace("'None'", "None"))
        if (default := re.search("default=(.*)", kind))
        else REQUIRED
        for name, kind in zip(found.names, found.types, strict=True)
        if not re.search("Symbol|NDArray", kind) and name not in HINTS | UNLISTED
    }


def test_attributes_have_mxnets_names_order_and_defaults():
    for op in OPERATORS.keys() - GPU_ONLY:
        theirs, ours = registered_attributes(op), dict(OPERATORS[op].attributes)
        if op == "add_n":
            del ours["num_args"]  # which its registration leaves out
        assert list(ours) == list(theirs), op
        for key, default in theirs.items():
            default = OUR_DEFAULTS.get((op, key), default)
            if isinstance(default, str) and default.lstrip("-").isdigit():
                default = int(default)
            is_numeric = isinstance(default, float | list)
            assert ours[key] == (pytest.approx(default, rel=1e-6) if is_numeric else default), (op, key)


def test_aliases_inputs_and_outputs_are_mxnets():
    needed = {"act_type": "relu", "sample_type": "nearest", "mode": "edge", "dtype": "float32", "kernel": (2, 2)}
    for op in OPERATORS.keys() - GPU_ONLY:
        known = OPERATORS[op]
        attributes = {key: needed.get(key, 2) for key in known.attributes if key not in known.defaults}
        attributes |= {"RNN": {"mode": "lstm"}, "_contrib_SyncBatchNorm": {"key": "any"}}.get(op, {})
        attributes |= {"kernel": (2, 2)} if op.startswith("Pooling") else {}
        node = Node(op, "layer").with_attrs(**attributes)
        for name in (op, *known.aliases):
            inputs = [mx.sym.Variable(f"layer_arg{n}") for n in range(2)] if "num_args" in attributes else []
            symbol = function_of(name)(*inputs, name="layer", **attributes)
            assert re.findall(r'"op": "(\w+)"', symbol.tojson())[-1] == op, name
            assert symbol.list_inputs() == [f"layer_{each}" for each in node.input_names], name
            assert symbol.list_outputs() == [link.name for link in node.links], name
