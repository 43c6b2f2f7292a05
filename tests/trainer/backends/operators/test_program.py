"""What training asks of a Program besides the right numbers, and what it refuses."""

import numpy as np
import pytest

from mxbase.errors import InputError
from symbols.graph import Graph, Link, Node
from symbols.graph import builder as sym
from symbols.graph.operators import OPERATORS
from tests.helpers import operator_cases as cases
from tests.trainer.backends.operators.test_meaning import CPU, built

torch = pytest.importorskip("torch")

from trainer.backends.torch.executor import TorchExecutor, fold_batch_norms  # noqa: E402
from trainer.backends.torch.operators import RULES  # noqa: E402
from trainer.backends.torch.program import Program  # noqa: E402
from trainer.backends.torch.shapes import infer_shapes  # noqa: E402

ON_THE_HOST = ("MultiBoxDetection", "MultiBoxTarget", "box_nms")
X = sym.Variable("data")


def small_net(**loss):
    net = sym.Convolution(X, kernel=(3, 3), num_filter=4, name="conv")
    net = sym.Activation(sym.BatchNorm(net, fix_gamma=False, name="bn"), act_type="relu", name="relu")
    net = sym.FullyConnected(sym.Dropout(net, name="drop"), num_hidden=3, name="fc")
    return sym.SoftmaxOutput(net, name="softmax", **loss)


def values_of(graph, rows=4):
    shapes = infer_shapes(graph, {"data": (rows, 3, 6, 6)}, "net")
    values = cases.values_for({name: shapes[name] for name in graph.variables})
    return values | {name: np.arange(rows, dtype=np.float32) % 3 for name in graph.labels}


def tensors_of(graph, values, device=CPU):
    learnt = set(graph.arguments) - set(graph.labels)
    return {name: torch.tensor(each).to(device).requires_grad_(name in learnt) for name, each in values.items()}


def test_every_operator_in_the_table_has_a_rule():
    assert RULES.keys() == OPERATORS.keys()


def test_no_step_reads_a_value_on_the_host():
    """The meta device has none to read."""
    for case in cases.CASES:
        if not case.startswith(ON_THE_HOST):
            _, graph, values = built(case)
            program = Program(graph, case)
            result = program(tensors_of(graph, values, "meta"), training=True)
            program.backward(result, torch.ones((), device="meta"), lambda count: count * 2)
            program.move_statistics(result)
            assert all(each.is_meta for each in result.outputs), case


def test_it_compiles_whole_and_computes_the_same():
    graph = small_net().graph.rewrite(lambda node: node.with_attrs(p=0) if node.op == "Dropout" else None)
    program, found = Program(graph, "net"), []
    for forward in (program.forward, torch.compile(program.forward, fullgraph=True, backend="aot_eager")):
        tensors = tensors_of(graph, values_of(graph))
        result = forward(tensors, True)
        program.backward(result)
        program.move_statistics(result)
        found.append([tensors["conv_weight"].grad, tensors["bn_moving_var"], *result.outputs])
    torch.testing.assert_close(*found)


def test_under_autocast_and_channels_last_the_loss_is_in_float32():
    graph = small_net().graph
    program, found = Program(graph, "net"), []
    for enabled in (False, True):
        tensors = tensors_of(graph, values_of(graph))
        tensors["data"] = tensors["data"].contiguous(memory_format=torch.channels_last)
        with torch.autocast("cpu", torch.bfloat16, enabled):
            result = program(tensors)
        assert result.outputs[0].dtype == torch.float32
        assert result.losses[0][0].dtype == (torch.bfloat16 if enabled else torch.float32)
        program.backward(result)
        found.append(tensors["fc_weight"].grad)
    assert (found[0] - found[1]).norm() < 0.1 * found[0].norm()


@pytest.mark.parametrize("normalization", ["batch", "valid"])
def test_two_devices_that_share_their_counts_sum_to_one(normalization):
    scores = sym.FullyConnected(X, num_hidden=3, name="fc")
    heads = [sym.SoftmaxOutput(scores, use_ignore=True, ignore_label=0, normalization=normalization, name="softmax")]
    graph = sym.Group([*heads, sym.MakeLoss(scores, normalization=normalization)]).graph
    program, values = Program(graph, "net"), values_of(graph, rows=5)

    def gradient(rows, scale=1.0, total=None):
        tensors = tensors_of(graph, values | {name: values[name][rows] for name in ("data", "softmax_label")})
        program.backward(program(tensors, training=True), scale, total)
        return tensors["fc_weight"].grad

    shares, counts = (slice(0, 2), slice(2, 5)), []
    for rows in shares:
        gradient(rows, total=lambda count: counts.append(count) or count)
    totals = iter([counts[0] + counts[2], counts[1] + counts[3]] * 2)
    together = sum(gradient(rows, torch.tensor(8.0), lambda _: next(totals)) for rows in shares)
    torch.testing.assert_close(together / 8, gradient(slice(None)))


def test_an_output_without_a_loss_is_only_watched():
    net = small_net()
    watched = sym.Group([net, net.get_internals()["relu_output"], sym.MakeLoss(net.get_internals()["fc_output"], 0)])
    values = values_of(net.graph)
    plain, more = (TorchExecutor(each.graph, values, CPU, "net").gradients({}, seed=1) for each in (net, watched))
    np.testing.assert_equal(more, plain)


def test_a_seed_repeats_dropout_and_leaves_other_random_numbers_alone():
    executor, state = TorchExecutor(sym.Dropout(X, name="drop").graph, {}, CPU, "net"), torch.get_rng_state()
    data = {"data": np.ones((4, 500), np.float32)}
    first, again, other = (executor.forward(data, True, 5, share)["drop_output"] for share in (0, 0, 1))
    assert (first == again).all() and (first != other).any() and set(first.flat) == {0, 2}
    assert torch.equal(torch.get_rng_state(), state)
    assert (executor.forward(data)["drop_output"] == 1).all()


def test_batch_norm_is_folded_unless_its_input_is_asked_for():
    graph = small_net().graph
    values = values_of(graph)
    whole = TorchExecutor(graph.internals, values, CPU, "net").forward({})
    for names, norms in ((["softmax_output", "bn_output"], 0), (["softmax_output", "conv_output"], 1)):
        folded, _ = fold_batch_norms(graph.select(names), {name: torch.tensor(each) for name, each in values.items()})
        assert sum(node.op == "BatchNorm" for node in folded.layers) == norms
        for name, each in TorchExecutor(graph.select(names), values, CPU, "net").forward({}).items():
            np.testing.assert_allclose(each, whole[name], atol=1e-5)


@pytest.mark.parametrize(
    ("op", "attributes", "said"),
    [
        ("Custom", {"op_type": "focal"}, "Custom operator focal"),
        ("cbrt", {}, "operator cbrt"),
        ("Dropout", {"rate": "0.5"}, "no attribute rate"),
        ("Dropout", {"p": "__import__('os')"}, "takes a number"),
        ("Activation", {"act_type": "swish"}, "act_type=swish"),
        ("Activation", {}, "needs the attribute act_type"),
        ("Pooling", {"kernel": "(2, 2)", "stride": "(0, 1)"}, "stride="),
        ("Pooling", {"kernel": "(2, 2)", "layout": "NHWC"}, "layout=NHWC"),
        ("softmax", {"axis": "1.5"}, "a whole number"),
        ("log_softmax", {"use_length": "True"}, "use_length=True needs MXNet"),
        ("elemwise_add", {}, "has 1 inputs"),
    ],
)
def test_what_is_not_understood_names_its_layer(op, attributes, said):
    with pytest.raises(InputError, match=f"net.json: .*layer odd.*{said}"):
        Program(Graph([Link(Node(op, "odd", attributes, X.ends))]), "net.json")


def test_shapes_leave_out_what_is_unknown_and_name_what_does_not_fit():
    other = sym.FullyConnected(sym.Variable("other"), num_hidden=2, name="side")
    shapes = infer_shapes(sym.Group([small_net(), other]).graph, {"data": (2, 3, 6, 6)}, "net")
    assert (shapes["fc_weight"], shapes["softmax_label"]) == ((3, 64), (2,))
    assert not shapes.keys() & {"other", "side_weight", "side_output"}
    with pytest.raises(InputError, match=r"^net does not fit data \(1, 3, 2, 8\): layer conv: its kernel"):
        infer_shapes(small_net().graph, {"data": (1, 3, 2, 8)}, "net")
    values = values_of(graph := small_net().graph)
    executor = TorchExecutor(graph, {name: values[name] for name in graph.learnt}, CPU, "net")
    with pytest.raises(InputError, match=r"layer fc: fc_weight has the shape \(3, 64\), where \(3, 100\)"):
        executor.forward({"data": np.zeros((1, 3, 7, 7))})
