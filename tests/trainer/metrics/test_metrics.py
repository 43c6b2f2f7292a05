import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mxbase.errors import InputError
from symbols.graph import builder as sym
from tests.helpers.frameworks import mx
from tests.helpers.graphs import as_symbol
from trainer.metrics.scorer import DEFAULT_METRICS, MetricOptions, Scorer

DATA = sym.Variable("data")
CLASSES = sym.SoftmaxOutput(DATA, name="softmax")


def scorer(symbol, *metrics, **options):
    return Scorer([MetricOptions.model_validate(metric) for metric in metrics], symbol.graph.heads, **options)


@given(st.integers(0, 1000), st.integers(1, 9))
def test_classification_matches_mxnet_on_the_real_rows(seed, real):
    random = np.random.default_rng(seed)
    scores, labels = random.dirichlet(np.ones(6), 9).astype(np.float32), random.integers(0, 6, 9).astype(np.float32)
    ours = scorer(CLASSES, "accuracy", {"type": "top_k_accuracy", "top_k": 3}, "cross_entropy")
    ours.add({"softmax_output": scores}, {"softmax_label": labels}, np.arange(real))
    stock = mx.metric.create([mx.metric.Accuracy(), mx.metric.TopKAccuracy(3), mx.metric.CrossEntropy()])
    stock.update([mx.nd.array(labels[:real])], [mx.nd.array(scores[:real])])
    assert list(ours.results().values())[:3] == pytest.approx(stock.get()[1], rel=1e-5)


def test_ties_and_nan_give_no_plausible_accuracy():
    metrics = scorer(CLASSES, {"type": "top_k_accuracy", "top_k": 2}, "accuracy")
    batch = {"softmax_label": np.arange(4.0)}, np.arange(4)
    metrics.add({"softmax_output": np.full((4, 4), 0.25)}, *batch)
    assert list(metrics.results().values())[:2] == [0.5, 0.25]
    metrics.add({"softmax_output": np.full((4, 4), np.nan)}, *batch)
    assert np.isnan(list(metrics.results().values())).all()


def test_iou_leaves_out_ignored_pixels_and_absent_classes():
    head = sym.SoftmaxOutput(DATA, multi_output=True, use_ignore=True, ignore_label=255, name="softmax")
    truth, guesses = np.array([[[0, 0, 1], [1, 1, 255]]], np.float32), np.array([[[0, 1, 1], [1, 0, 2]]])
    metrics = scorer(head, "mean_iou", "pixel_accuracy", class_names=["sky", "road", "car"])
    metrics.add({"softmax_output": np.eye(3)[guesses].transpose(0, 3, 1, 2)}, {"softmax_label": truth}, np.arange(1))
    expected = {"mean_iou": (1 / 3 + 2 / 4) / 2, "iou/sky": 1 / 3, "iou/road": 2 / 4, "pixel_accuracy": 3 / 5}
    assert {name: value for name, value in metrics.results().items() if name != "loss"} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("operator", "shape", "label_shape", "options"),
    [
        ("SoftmaxOutput", (4, 3), (4,), {}),
        ("SoftmaxOutput", (4, 3, 2, 2), (4, 2, 2), {"multi_output": True}),
        ("LinearRegressionOutput", (4, 3), (4, 3), {}),
        ("MAERegressionOutput", (4, 3), (4, 3), {}),
        ("LogisticRegressionOutput", (4, 3), (4, 3), {}),
    ],
)
def test_the_reported_loss_is_the_one_whose_gradient_mxnet_follows(operator, shape, label_shape, options):
    symbol = getattr(sym, operator)(DATA, name="head", grad_scale=0.3, **options)
    random = np.random.default_rng(0)
    data, direction, label = random.normal(size=shape), random.normal(size=shape), random.integers(0, 2, label_shape)
    executor = as_symbol(symbol.graph).simple_bind(mx.cpu(), data=shape, head_label=label_shape)

    def loss(values):
        (output,) = executor.forward(is_train=True, data=values, head_label=label)
        return scorer(symbol).add({"head_output": output.asnumpy()}, {"head_label": label}, np.arange(4))

    slope = (loss(data + 1e-3 * direction) - loss(data - 1e-3 * direction)) / 2e-3
    loss(data)
    executor.backward()
    assert slope == pytest.approx((executor.grad_dict["data"].asnumpy() * direction).sum() / 4, abs=2e-4)


def test_metrics_bind_by_name_and_not_by_position():
    both = sym.Group([sym.LinearRegressionOutput(DATA, name="size", grad_scale=2), CLASSES])
    metrics = scorer(both, "accuracy", {"type": "mae", "output": "size", "name": "size_error"})
    outputs = {"softmax_output": np.array([[0.0, 1.0]]), "size_output": np.array([[3.0]])}
    metrics.add(outputs, {"softmax_label": np.array([1.0]), "size_label": np.array([1.0])}, np.arange(1))
    assert metrics.results() == {"accuracy": 1, "size_error": 2, "loss": 4, "loss/size": 2, "loss/softmax": 0}
    with pytest.raises(InputError, match="size_output"):
        scorer(both, {"type": "mae", "output": "sise"})
    with pytest.raises(InputError, match="mse needs"):
        scorer(CLASSES, "mse")
    assert Scorer(DEFAULT_METRICS, both[0].graph.heads).directions == {"loss": False}


@pytest.mark.parametrize("label", [2, -1, 0.5, np.nan, np.inf])
def test_a_label_out_of_range_names_its_sample(label):
    with pytest.raises(InputError, match=f"sample 71 has {label}"):
        scorer(CLASSES).add(
            {"softmax_output": np.eye(2)}, {"softmax_label": np.array([0.0, label])}, np.array([70, 71])
        )
