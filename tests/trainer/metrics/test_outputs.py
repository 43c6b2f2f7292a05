"""Outputs whose samples do not come first. The oracle is the same network, run on the real samples alone."""

import numpy as np
import pytest

from symbols.graph import builder as sym
from trainer.backends.choice import load_backend
from trainer.backends.devices import Device
from trainer.backends.outputs import OutputMerger
from trainer.metrics.outputs import Outputs
from trainer.metrics.scorer import DEFAULT_METRICS, MetricOptions, Scorer

STEPS = WIDTH = 4  # as large as the batch, so that no axis can be told by its size
INPUTS = {"data": (STEPS, WIDTH), "label": (STEPS,)}
DATA, LABEL = sym.Variable("data"), sym.Variable("label")


def steps_of(data):
    return list(sym.split(data, num_outputs=STEPS, axis=1, squeeze_axis=True, name="steps"))


def time_major():
    return sym.swapaxes(DATA, dim1=0, dim2=1, name="swap")


NETWORKS = {
    "samples first": lambda: sym.reshape(DATA, shape=(-1, WIDTH), name="end"),
    "swapped": time_major,
    "reversed": lambda: sym.relu(sym.transpose(DATA, name="all"), name="end"),
    "merged": lambda: sym.softmax(sym.reshape(time_major(), shape=(-1, WIDTH), name="rows"), name="end"),
    "joined": lambda: sym.Concat(*steps_of(DATA), dim=0, name="end"),
    "parted again": lambda: sym.reshape(NETWORKS["joined"](), shape=(STEPS, -1, WIDTH), name="parted"),
    "stacked": lambda: sym.stack(*steps_of(DATA), name="end"),
    "expanded": lambda: sym.Concat(
        *(sym.expand_dims(step, axis=0, name=f"one{at}") for at, step in enumerate(steps_of(DATA))), dim=0, name="end"
    ),
    "summed over time": lambda: sym.sum(time_major(), axis=0, name="end"),
    "summed over features": lambda: sym.sum(time_major(), axis=2, name="end"),
}


def run(backend, graph, batch, shares):
    """As a learner does: each device's rows, merged."""
    executor = load_backend(backend).executor(graph, {}, Device("cpu", 0), "the model")
    parts = zip(*(np.split(batch[name], np.cumsum(shares[:-1], dtype=int)) for name in batch), strict=True)
    results = [executor.forward(dict(zip(batch, part, strict=True))) for part in parts]
    known = {name: (shares[0], *values.shape[1:]) for name, values in batch.items()}
    merger = OutputMerger(graph, load_backend(backend).shapes(graph.internals, known, "the model"), known, shares[0])
    parts = {name: [each[name] for each in results] for name in graph.outputs}
    return {
        name: merger.merge(at, parts[name], shares) if shares[1:] else parts[name][0] for at, name in enumerate(parts)
    }


def batch_of(samples):
    random = np.random.default_rng(0)
    data = random.normal(size=(8, STEPS, WIDTH)).astype(np.float32)
    return {"data": data[:samples], "label": random.integers(0, WIDTH, (8, STEPS)).astype(np.float32)[:samples]}


@pytest.mark.parametrize("name", NETWORKS)
def test_filling_is_cut_from_the_right_axis(backend, name):
    graph = NETWORKS[name]().graph
    (output,) = graph.outputs
    for shares, real in (([4], 3), ([4, 3], 5)):
        layout = Outputs(graph, load_backend(backend).shapes, INPUTS, shares).layout(output)
        full = run(backend, graph, {"data": batch_of(sum(shares))["data"]}, shares)[output]
        alone = run(backend, graph, {"data": batch_of(real)["data"]}, [real])[output]
        np.testing.assert_allclose(layout.real(full, real, sum(shares)), alone, atol=1e-6)


def results_of(backend, graph, metrics, shares, real):
    outputs = Outputs(graph, load_backend(backend).shapes, INPUTS, shares)
    scorer, batch = Scorer(metrics, graph.heads, outputs=outputs), batch_of(sum(shares))
    watched = graph.select([*graph.outputs, *scorer.extra_outputs])
    fed = {name: values for name, values in batch.items() if name in watched.variables}
    scorer.add(run(backend, watched, fed, shares), {"label": batch["label"]}, np.arange(real))
    return scorer.results()


@pytest.mark.parametrize("shares", [[4], [2, 2], [3, 2]])
def test_a_loss_that_reorders_its_label_is_reported(backend, shares):
    label = sym.reshape(sym.transpose(LABEL, name="label_swap"), shape=(-1,), name="label_rows")
    graph = sym.SoftmaxOutput(NETWORKS["joined"](), label, name="softmax").graph
    data, truth = batch_of(3).values()
    logs = data - np.log(np.exp(data).sum(axis=2, keepdims=True))
    loss = -np.take_along_axis(logs, truth.astype(int)[..., None], 2).mean()
    accuracy = (data.argmax(axis=2) == truth).mean()
    assert results_of(backend, graph, DEFAULT_METRICS, shares, 3) == pytest.approx({"loss": loss})
    inner = MetricOptions(type="accuracy", name="inner", output="end", label="label")
    results = results_of(backend, graph, [MetricOptions(type="accuracy"), inner], shares, 3)
    assert results == pytest.approx({"accuracy": accuracy, "inner": accuracy, "loss": loss})


def test_an_output_that_is_no_loss_and_a_loss_over_the_whole_batch(backend):
    boxes = sym.MakeLoss(sym.exp(DATA, name="exp"), grad_scale=0, name="boxes")
    penalty = sym.MakeLoss(sym.mean(DATA, axis=0, name="mean"), name="penalty")
    results = results_of(backend, sym.Group([boxes, penalty]).graph, DEFAULT_METRICS, [3, 1], 1)
    assert results == pytest.approx({"loss": batch_of(4)["data"].mean()})


def test_a_detectors_loss_is_against_the_targets_that_it_computes(backend):
    anchors = sym._contrib_MultiBoxPrior(DATA, sizes=(0.4,), name="anchors")
    scores = sym.reshape(DATA, shape=(0, 3, -1), name="scores")
    targets = sym._contrib_MultiBoxTarget(anchors, LABEL, scores, negative_mining_ratio=2, name="targets")
    head = sym.SoftmaxOutput(scores, targets[2], multi_output=True, use_ignore=True, normalization="valid", name="cls")
    graph = sym.Group([head, sym.MakeLoss(targets[2], grad_scale=0, name="truth")]).graph
    random = np.random.default_rng(0)
    boxes = np.float32([[[sample % 2, 0.2, 0.2, 0.6, 0.6]] for sample in range(4)])
    batch = {"data": random.normal(size=(4, 3, 4, 4)).astype(np.float32), "label": boxes}
    outputs = Outputs(graph, load_backend(backend).shapes, {"data": (3, 4, 4), "label": (1, 5)}, [4])
    scorer = Scorer(DEFAULT_METRICS, graph.heads, outputs=outputs)
    results = run(backend, graph.select([*graph.outputs, *scorer.extra_outputs]), batch, [4])
    scorer.add(results, {"label": boxes}, np.arange(3))
    truth, probabilities = results["truth_output"][:3].astype(int), results["cls_output"][:3].swapaxes(1, 2)
    assert set(truth.ravel()) == {-1, 0, 1, 2}
    expected = -np.log(np.take_along_axis(probabilities, truth[..., None], 2)[truth >= 0]).mean()
    assert scorer.results() == pytest.approx({"loss": expected})
