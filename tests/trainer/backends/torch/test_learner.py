import os
import signal
from dataclasses import replace

import numpy as np
import pytest
import torch

from mxbase.errors import InputError
from symbols.graph import builder as sym
from tests.trainer.backends.torch.learners import BACKEND, ROWS, assert_close, batch, network, train, training
from trainer.backends.torch import gradients
from trainer.backends.torch.flat import Layout
from trainer.backends.torch.learner import recipe_for
from trainer.backends.torch.replica import Replica
from trainer.backends.torch.sums import wanted_by
from trainer.metrics.scorer import DEFAULT_METRICS, Scorer

BATCHES = [batch(1), batch(2), batch(3), batch(4), batch(5, real=3)]


def trained(setup, **options):
    with BACKEND.learner(setup) as learner:
        return train(learner, BATCHES, **options)


def test_a_step_has_the_gradients_and_dropout_that_the_executor_replays():
    setup = training(network(batch_norm=True, dropout=0.5))
    with BACKEND.learner(setup) as learner:
        learner.forward_backward(BATCHES[0], 7)
        learner.reduce(1)
        found = {name: learner.gradient(name) * ROWS for name in setup.trained}
        assert_close(learner.statistics_before_step(), {n: setup.weights[n] for n in setup.graph.statistics}, 0)
        assert (learner.weight("bn_moving_var") != setup.weights["bn_moving_var"]).all()
    executor = BACKEND.executor(setup.graph, setup.weights, setup.devices[0], "the model")
    replayed = executor.gradients(BATCHES[0].data | BATCHES[0].labels, seed=7)
    assert_close(found, {name: replayed[name] for name in found}, 1e-5)


def test_a_refused_update_leaves_nothing_behind():
    setup, poisoned = training(network(), accumulate=2), batch(9)
    poisoned.data["data"][0] = np.nan
    with BACKEND.learner(setup) as learner:
        learner.forward_backward(poisoned, None)
        assert not learner.gradients_finite()
        learner.accumulate()
        learner.forward_backward(BATCHES[0], None)
        learner.reduce(2)
        assert not learner.gradients_finite()
        assert_close(train(learner, BATCHES, accumulate=2), trained(setup, accumulate=2), 0)


def test_a_loss_scale_that_changes_leaves_the_updates_as_they_are():
    with BACKEND.learner(training(network(), loss_scale=1024.0)) as learner:
        train(learner, BATCHES[:2])
        before = learner.gradient("fc_weight")
        learner.set_loss_scale(8.0)
        assert (learner.gradient("fc_weight") == before).all()
        assert_close(train(learner, BATCHES[2:]), trained(training(network())), 1e-6)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision_computes_in_it_and_keeps_float32_weights(dtype):
    full, half = (trained(training(network(batch_norm=True), dtype=each)) for each in ("float32", dtype))
    assert_close(half, full, 0.02)
    assert np.abs(half["fc_weight"] - full["fc_weight"]).max() > 1e-6
    assert {array.dtype for array in half.values()} == {np.dtype("float32")}


def test_a_whole_step_reads_no_value_on_the_host():
    """The meta device has no values, so any attempt raises."""
    setup = training(network(batch_norm=True, dropout=0.5, normalization="valid"), accumulate=2)
    replica = Replica(setup.graph, recipe_for(setup), torch.device("meta"))
    wanted = wanted_by(Scorer(DEFAULT_METRICS, setup.graph.heads), full=True)
    for finish in (replica.accumulate, lambda: replica.reduce(2)):
        replica.stage(BATCHES[0].data | BATCHES[0].labels)
        replica.forward_backward(None)
        finish()
        assert [each.is_meta for each in replica.sums(wanted, ROWS).values()] == [True] * 3
    replica.apply(0.1)
    with pytest.raises(NotImplementedError, match="meta"):
        replica.report(wanted, ROWS, trained=True)  # the one wait


def test_outputs_that_were_kept_stay_those_of_their_batch_and_a_bad_label_is_named():
    setup = training(network())
    with BACKEND.learner(setup) as learner:
        learner.forward(BATCHES[0])
        expected = dict(learner.outputs())
        learner.sums_on_device = True
        learner.forward(BATCHES[0])
        kept = learner.outputs()
        learner.forward(wrong := replace(BATCHES[1], labels={"softmax_label": np.arange(ROWS, dtype="f")}))
        assert_close(dict(kept), expected, 0)
        with pytest.raises(InputError, match="sample 4 has 4 in its label"):
            learner.score(Scorer(DEFAULT_METRICS, setup.graph.heads), wrong)


def test_a_batch_that_is_fetched_ahead_fails_in_its_own_turn():
    def batches():
        yield BATCHES[0]
        raise InputError("unreadable")

    setup, done = training(network()), []
    with BACKEND.learner(setup) as learner:
        learner.sums_on_device = True

        def step(current):
            learner.forward_backward(current, None)
            done.append(learner.score(Scorer(DEFAULT_METRICS, setup.graph.heads), current))

        with pytest.raises(InputError, match="unreadable"):
            learner.drive(batches(), step)
    assert len(done) == 1


def test_buckets_leave_while_the_backward_pass_still_runs(monkeypatch):
    monkeypatch.setattr(gradients, "BUCKET_VALUES", 16)
    events = []

    class Recorder:
        def start_sum(self, values):
            events.append(float(values[0]))

    layout = Layout(dict.fromkeys(("first", "second", "unused"), (16,)))
    leaves = {
        name: torch.full((16,), value, requires_grad=True)
        for name, value in zip(layout.shapes, (2.0, 3.0, 0.0), strict=True)
    }
    summed = gradients.Gradients(leaves, layout, layout.zeros(torch.device("cpu")), Recorder())
    for _ in range(2):  # the first pass finds out that one weight gets no gradient
        events.clear()
        hidden = leaves["first"].exp().log()
        hidden.grad_fn.register_hook(lambda *_: events.append("first layer"))
        summed.compute([hidden * leaves["second"]], [torch.ones(16)], summing=True)
    assert events == [0, pytest.approx(2), "first layer", pytest.approx(3)]


def two_heads():
    """Large enough for several buckets, with a loss of each normalization."""
    label, net = sym.Variable("softmax_label"), sym.Variable("data")
    for number, width in enumerate((1500, 1500)):
        net = sym.Activation(
            sym.FullyConnected(net, num_hidden=width, name=f"fc{number}"), act_type="softsign", name=f"a{number}"
        )
    options = {"valid": {"use_ignore": True, "ignore_label": 1}, "batch": {}}
    heads = [
        sym.SoftmaxOutput(
            sym.FullyConnected(net, num_hidden=4, name=f"{kind}_fc"), label, name=kind, normalization=kind, **more
        )
        for kind, more in options.items()
    ]
    return sym.Symbol(tuple(end for head in heads for end in head.ends)).graph


def test_two_devices_match_one_and_a_killed_one_ends_the_training():
    graph = two_heads()
    scorers = [Scorer(DEFAULT_METRICS, graph.heads) for _ in range(2)]
    alone = trained(training(graph, accumulate=2), accumulate=2, scorer=scorers[0])
    with (
        pytest.raises(InputError, match=r"cpu\(1\) died \(status -9\).*--resume"),
        BACKEND.learner(training(graph, ("cpu", "cpu"), accumulate=2)) as learner,
    ):
        learner.sums_on_device = True  # as on GPUs, which also look ahead
        assert_close(train(learner, BATCHES, accumulate=2, scorer=scorers[1]), alone, 1e-5)
        assert scorers[1].results() == pytest.approx(scorers[0].results(), rel=1e-4)
        assert learner.outputs()["valid_output"].shape == (ROWS, 4)

        poisoned = batch(9)
        poisoned.data["data"][-1] = np.nan  # the second device's row
        learner.forward_backward(poisoned, None)
        assert not learner.gradients_finite()

        process = learner._remotes[0].process
        os.kill(process.pid, signal.SIGKILL)
        train(learner, BATCHES)
