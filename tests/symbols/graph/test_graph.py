"""Graph against stock MXNet's reading of the same JSON."""

import json
import tarfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mxbase.errors import InputError
from symbols import blocks
from symbols.graph import Graph, Trait, builder
from symbols.graph.node import parse_attribute
from tests.helpers.frameworks import mx
from tests.helpers.graphs import as_graph, as_symbol
from trainer.backends.choice import choose_backend

OLD_FILE = {
    "nodes": [
        {"op": "null", "name": "data", "param": {}, "inputs": []},
        {"op": "null", "name": "fc_weight", "param": {}, "inputs": [], "attr": {"wd_mult": "0.3"}},
        {
            "op": "FullyConnected",
            "name": "fc",
            "param": {"num_hidden": "2", "no_bias": "True"},
            "attr": {"weight_lr_mult": "2"},
            "inputs": [[0, 0], [1, 0]],
        },
        {"op": "null", "name": "bn_gamma", "inputs": []},
        {"op": "null", "name": "bn_beta", "inputs": []},
        {"op": "BatchNorm", "name": "bn", "param": {}, "inputs": [[2, 0], [3, 0], [4, 0]]},
        {"op": "_Plus", "name": "bn", "inputs": [[5, 0], [2, 0]]},
        {"op": "null", "name": "y", "inputs": []},
        {"op": "Softmax", "name": "prob", "inputs": [[6, 0], [7, 0]]},
    ],
    "arg_nodes": [0, 1, 3, 4, 7],
    "heads": [[8, 0]],
}


def described(symbol):
    """Without the counts of writes, which MXNet leaves out of early files."""
    nodes = json.loads(symbol.tojson())["nodes"]
    return [(node["op"], node["name"], node.get("attrs"), [link[:2] for link in node["inputs"]]) for node in nodes]


def assert_read_as_mxnet_does(text):
    graph, symbol = Graph.from_json(text), mx.sym.load_json(text)
    assert described(as_symbol(graph)) == described(symbol)
    assert (graph.arguments, graph.statistics) == (symbol.list_arguments(), symbol.list_auxiliary_states())
    unique = mx.sym.load_json(graph.to_json(given_names=False))
    assert choose_backend().accept(graph, "").internals.outputs == unique.get_internals().list_outputs()


def test_an_early_file_is_upgraded():
    graph = Graph.from_json(json.dumps(OLD_FILE))
    assert graph.statistics == ["bn_moving_mean", "bn_moving_var"] and graph.labels == ["y"]
    assert [node.name for node in graph.layers] == ["fc", "bn", "bn#2", "prob"] and "#" not in graph.to_json()
    assert graph.variables["fc_weight"].attrs == {"__wd_mult__": "0.3", "__lr_mult__": "2"}
    assert_read_as_mxnet_does(json.dumps(OLD_FILE))


def test_public_symbols_are_read_as_mxnet_reads_them(shared):
    compared = 0
    with tarfile.open(shared / "corpus/symbols.tar.xz") as archive:
        for member in archive:
            if member.name.endswith(".json"):
                text = archive.extractfile(member).read().decode()
                assert Graph.from_json(text).outputs
                if member.size < 100_000:
                    try:
                        mx.sym.load_json(text)
                    except mx.MXNetError:  # an operator of someone's own build
                        continue
                    assert_read_as_mxnet_does(text)
                    compared += 1
    assert compared > 40


def test_the_builder_spells_blocks_as_mxnet_does():
    def network(data):
        net = blocks.downsample_factory(blocks.conv_factory(data, 4, name="a", zero_gamma=True), 4, name="b")
        return blocks.global_average(blocks.dropout(blocks.bilinear_upsample(net, 8, 2, data, "up"), 0.1, "drop"))

    assert described(as_symbol(network(builder.Variable("data")).graph)) == described(network(mx.sym.var("data")))


def test_random_operators_are_known_as_such():
    data = mx.sym.var("data")
    noisy = [mx.sym.Dropout(data), mx.sym.LeakyReLU(data, act_type="rrelu"), data + mx.sym.random.normal(shape=1)]
    assert all(as_graph(symbol).has(Trait.RANDOM) for symbol in noisy)
    assert not as_graph(mx.sym.LeakyReLU(data)).has(Trait.RANDOM)


@pytest.mark.parametrize(
    ("text", "value"),
    [("(3L, 3L)", (3, 3)), ("[1,None]", (1, None)), ("()", ()), ("false", False), ("1e-05", 1e-5), ("relu", "relu")],
)
def test_attributes_in_every_spelling(text, value):
    assert parse_attribute(text) == value


@given(st.integers(0, 8), st.sampled_from(["op", "name", "param", "inputs"]), st.data())
def test_a_damaged_file_opens_or_is_refused(number, key, data):
    values = st.none() | st.integers(-2, 12) | st.sampled_from(["", "RNN", "split", "null", {"num_outputs": "x"}])
    document = json.loads(json.dumps(OLD_FILE))
    document["nodes"][number][key] = data.draw(st.recursive(values, lambda inner: st.lists(inner, max_size=3)))
    try:
        graph = Graph.from_json(json.dumps(document), "net.json")
    except InputError as error:
        assert "net.json" in str(error)
    else:
        assert Graph.from_json(graph.to_json()).outputs == [head.output for head in graph.heads]
