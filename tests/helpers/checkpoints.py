"""Checkpoints as other people's scripts save them, and stock MXNet as the oracle for what they compute."""

import json
import tracemalloc

import numpy as np

import trainer
from tests.helpers.frameworks import mx


def small_net():
    net = mx.sym.Convolution(mx.sym.Variable("data"), kernel=(3, 3), num_filter=4, name="conv")
    net = mx.sym.Activation(mx.sym.BatchNorm(net, name="bn"), act_type="relu", name="relu")
    net = mx.sym.FullyConnected(mx.sym.Dropout(net, name="drop"), num_hidden=3, name="fc")
    return mx.sym.SoftmaxOutput(net, mx.sym.Variable("digit"), name="prob")


def save_random(prefix, symbol, **shapes):
    """Every weight is random, BatchNorm's too, and small enough to keep a softmax from saturating."""
    rng = np.random.default_rng(0)
    arg_shapes, _, aux_shapes = symbol.infer_shape(**{name: (1, *shape) for name, shape in shapes.items()})

    def values(name, shape):
        if name.endswith(("_var", "_gamma")):
            return mx.nd.array(rng.uniform(0.5, 1, shape))
        return mx.nd.array(rng.standard_normal(shape) / (np.sqrt(np.prod(shape[1:])) if shape[1:] else 10))

    endings = ("_weight", "_bias", "_gamma", "_beta")
    arguments = zip(symbol.list_arguments(), arg_shapes, strict=True)
    args = {name: values(name, shape) for name, shape in arguments if name.endswith(endings)}
    aux = {name: values(name, shape) for name, shape in zip(symbol.list_auxiliary_states(), aux_shapes, strict=True)}
    symbol.save(f"{prefix}-symbol.json")
    mx.nd.save(f"{prefix}-0001.params", {f"{k}:{n}": a for k, d in (("arg", args), ("aux", aux)) for n, a in d.items()})
    return prefix


def stock_outputs(prefix, epoch=1, **data):
    """Every internal output, by the usual snippet."""
    symbol, args, aux = mx.model.load_checkpoint(str(prefix), epoch)
    internals = symbol.get_internals()
    executor = internals.simple_bind(mx.cpu(), grad_req="null", **{name: each.shape for name, each in data.items()})
    executor.copy_params_from(args, aux, allow_extra_params=True)
    outputs = executor.forward(is_train=False, **data)
    return {name: output.asnumpy() for name, output in zip(internals.list_outputs(), outputs, strict=True)}


# folder/prefix, epoch, input shape
CORPUS_MODELS = [
    ("insightface-genderage/model", 0, (3, 112, 112)),
    ("lenet-tiny/lenet", 1, (1, 28, 28)),
    ("mtcnn-det1/det1", 1, (3, 12, 12)),
    ("mtcnn-det2/det2", 1, (3, 24, 24)),
    ("squeezenet-helmet/helmet-detection-model", 0, (3, 224, 224)),
]


def assert_opens_or_is_refused(path):
    """What a damaged file may do: give a report or raise our own error, with little memory either way."""
    tracemalloc.start()
    try:
        report = trainer.inspect_checkpoint(path)
        json.dumps(report, allow_nan=False)
        if report["totals"]["count"] < 10_000:
            trainer.read_weights(path)
    except trainer.InputError:
        pass
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 4e6
