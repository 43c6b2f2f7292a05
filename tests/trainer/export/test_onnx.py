"""ONNX export, against onnxruntime and stock MXNet."""

from pathlib import Path

import numpy as np
import pytest

import trainer
from symbols.model import Task
from symbols.registry import MODELS
from tests.helpers.checkpoints import CORPUS_MODELS, save_random, small_net, stock_outputs
from tests.helpers.frameworks import mx
from tests.helpers.graphs import as_symbol, built_in

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")


def assert_exports(mxtrain, prefix, epoch=1, rows=5, **shapes):
    flags = [part for name, shape in shapes.items() for part in ("--shape", f"{name}={shape}")]
    mxtrain("export", prefix, "--out", "net.onnx", *flags)
    onnx.checker.check_model("net.onnx", full_check=True)
    rng = np.random.default_rng(1)
    data = {name: rng.standard_normal((rows, *shape)).astype(np.float32) for name, shape in shapes.items()}
    session = onnxruntime.InferenceSession("net.onnx")
    assert {each.name: each.shape for each in session.get_inputs()} == {n: ["batch", *s] for n, s in shapes.items()}
    stock = stock_outputs(prefix, epoch, **data)
    for name, result in zip(mx.sym.load(f"{prefix}-symbol.json").list_outputs(), session.run(None, data), strict=True):
        np.testing.assert_allclose(result, stock[name], atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("name", MODELS)
def test_every_built_in_model(mxtrain, name):
    shape = {"inception_bn": (3, 224, 224), "fcn": (3, 36, 44), "unet": (3, 36, 44)}.get(name, (3, 32, 32))
    task = Task({"data": shape}, {"softmax_label": shape[1:] if name in ("fcn", "unet") else ()}, 5)
    symbol = as_symbol(built_in(name, task))
    assert_exports(mxtrain, save_random("net", symbol, data=shape), rows=2, data=shape)


@pytest.mark.parametrize(("prefix", "epoch", "shape"), CORPUS_MODELS)
def test_the_corpus(shared, mxtrain, prefix, epoch, shape):
    assert_exports(mxtrain, shared / "corpus/mxnet" / prefix, epoch, rows=2, data=shape)


def test_what_the_stock_exporter_gets_wrong(mxtrain):
    """A fixed gamma other than 1, PReLU's axis, default flags, SoftmaxActivation, and loss heads."""
    net = mx.sym.BatchNorm(mx.sym.Variable("image"), fix_gamma=True, name="bn")
    net = mx.sym.LeakyReLU(net, act_type="prelu", name="prelu")
    net = mx.sym.Deconvolution(net, kernel=(2, 2), num_filter=2, name="up")
    dense = mx.sym.FullyConnected(net, num_hidden=3, name="fc") + mx.sym.Variable("extra")
    heads = [mx.sym.SoftmaxActivation(net, name="rows"), mx.sym.SoftmaxOutput(net, preserve_shape=True, name="last")]
    heads += [mx.sym.LogisticRegressionOutput(dense, name="odds"), mx.sym.MAERegressionOutput(dense, name="amount")]
    shapes = {"image": (4, 4, 4), "extra": (3,)}
    assert_exports(mxtrain, save_random("net", mx.sym.Group(heads), **shapes), **shapes)


def test_a_wrong_conversion_is_not_kept(mxtrain, monkeypatch):
    save_random("net", small_net(), data=(3, 8, 8))
    assert trainer.export_onnx("net", "net.onnx", shape=(3, 8, 8), output="relu")["outputs"] == {
        "relu": ["batch", 4, 6, 6]
    }
    good = Path("net.onnx").read_bytes()
    monkeypatch.setattr("trainer.backends.mxnet.onnx_graph.np.ones_like", np.copy)  # lets the stored gamma through
    assert "differs from MXNet's" in mxtrain("export", "net", "--out", "net.onnx", "--shape", "3,8,8", status=2).stderr
    assert Path("net.onnx").read_bytes() == good


def test_a_missing_shape_or_operator_is_named(mxtrain):
    save_random("net", mx.sym.cbrt(small_net().get_internals()["fc_output"], name="root"), data=(3, 8, 8))
    assert "--shape" in mxtrain("export", "net", "--out", "net.onnx", status=2).stderr
    assert "cbrt (root)" in mxtrain("export", "net", "--out", "net.onnx", "--shape", "3,8,8", status=2).stderr
