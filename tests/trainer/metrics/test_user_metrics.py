import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import trainer
from mxbase.errors import InputError
from symbols.graph import Head
from tests.helpers.runs import curve, history, interrupt, write_config
from trainer.metrics.scorer import MetricOptions, Scorer

EXAMPLES = Path(__file__).parents[3] / "examples"
CODE = """
import numpy as np
from trainer.metrics import Metric

class MeanActivity(Metric):
    higher_is_better = False
    output = "relu1"

    def __init__(self, factor=1):
        self.factor = factor

    def sums(self, output, label):
        assert len(output) == len(label) > 0
        return self.factor * output.sum(dtype=float), output.size

class Counts(Metric):
    def __init__(self, class_names):
        self.names = class_names

    def sums(self, output, label):
        output[0][:] = 0
        return np.bincount(label.astype(int), minlength=len(self.names))

    def result(self, sums):
        return sums.sum()

    def details(self, sums):
        return dict(zip(self.names, sums))

class Growing(Counts):
    def sums(self, output, label):
        return np.bincount(label.astype(int))

class Mean(Metric):
    def sums(self, output, label):
        return output.mean()

class Silent(Metric):
    def sums(self, output, label):
        pass

class Faulty(Metric):
    def sums(self, output, label):
        return output[99]

class Unrelated:
    pass
"""


@pytest.fixture(autouse=True)
def _code(_own_folders):
    Path("mine.py").write_text(CODE)


def scorer(*metrics):
    heads = [Head("out", "SoftmaxOutput", "label")]
    return Scorer([MetricOptions.model_validate(each) for each in metrics], heads, class_names=["a", "b"])


def add(ours, labels, real=None):
    batch = {"out": np.full((len(labels), 2), 0.5)}, {"label": np.float32(labels)}
    ours.add(*batch, np.arange(len(labels) if real is None else real))


def test_an_inner_layer_picks_the_best_epoch_stops_the_run_and_resumes_exactly(mxtrain, backend):
    metrics = ["accuracy", "f1", {"type": "mine.py:MeanActivity", "factor": 2}]
    stopping = {"metric": "mean_activity", "patience": 2, "min_delta": 100}
    config = write_config(epochs=9, metrics=metrics, early_stopping=stopping)
    shown = mxtrain("--config", config, "--run-dir", "whole").stdout
    assert "mean_activity" in shown and "f1/" not in shown
    values = [row["val"]["mean_activity"] for row in history("whole")]
    assert len(values) == 3 and json.loads(Path("whole/best.json").read_text())["epoch"] == np.argmin(values) + 1
    mxtrain("extract", "whole", "val.npz", "--layers", "relu1", "--out", "relu.npz")
    assert values[-1] == pytest.approx(2 * np.load("relu.npz")["relu1_output"].mean(), rel=1e-5)
    assert trainer.evaluate("whole")["mean_activity"] == pytest.approx(values[-1], rel=1e-5)
    assert len(json.loads(Path("whole/model-symbol.json").read_text())["heads"]) == 1

    mxtrain("--config", config, "--run-dir", "cut", *interrupt(7), status=143)
    mxtrain("--run-dir", "cut", "--resume")
    assert curve("cut") == curve("whole")


def test_details_filling_and_arrays_that_are_the_metrics_own():
    ours = scorer({"type": "mine.py:Counts", "output": ["out"]}, "accuracy")
    add(ours, [0, 1, 1, 1], real=3)
    add(ours, [1, 1], real=0)
    expected = {"counts": 3, "counts/a": 1, "counts/b": 2, "accuracy": 1 / 3, "loss": np.log(2)}
    assert ours.results() == pytest.approx(expected)


def test_changed_code_or_options_change_the_definition():
    def definition(**options):
        return scorer({"type": "mine.py:MeanActivity", "output": "out", **options}).definitions()["mean_activity"]

    before = definition(), definition(factor=3)
    Path("mine.py").write_text(CODE.replace("output.size", "len(output)"))
    assert len({*before, definition()}) == 3


@pytest.mark.parametrize(
    ("metric", "message"),
    [
        ("mine.py:Unrelated", "subclass of trainer.metrics.Metric"),
        ({"type": "mine.py:MeanActivity", "facter": 2}, "did you mean factor"),
        ("mine.py:MeanActivity", "there is no output relu1"),
        ("mine.py:Growing", "same shape for every batch"),
        ("mine.py:Mean", r"return \(total, count\)"),
        ("mine.py:Silent", "returned None"),
        ("mine.py:Faulty", r"Faulty \(line \d+\) raised IndexError"),
    ],
)
def test_a_faulty_metric_is_named(metric, message):
    with pytest.raises(InputError, match=message):
        ours = scorer(metric)
        add(ours, [0, 1])
        add(ours, [0, 0])


def test_the_ctc_example_learns_to_read(mxtrain, backend):
    shutil.copytree(EXAMPLES, "examples")
    mxtrain("--config", "examples/ctc.yaml", "--run-dir", "run", "--epochs", 2, "--set", "monitor.enabled=false")
    val = history("run")[-1]["val"]
    assert val["sequence_accuracy"] > 0.8 and val["samples"] == 500
