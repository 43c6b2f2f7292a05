"""The baselines' networks in stock MXNet. They share no code with mxtrain, so a slow spelling of ours shows."""

from typing import Any

import numpy as np

np.bool = bool  # type: ignore[attr-defined]
import mxnet as mx  # noqa: E402

sym = mx.sym
Symbol = Any


def conv(data: Symbol, filters: int, kernel: int, stride: int = 1) -> Symbol:
    pad = (kernel // 2,) * 2
    return sym.Convolution(data, num_filter=filters, kernel=(kernel,) * 2, stride=(stride,) * 2, pad=pad, no_bias=True)


def bn(data: Symbol) -> Symbol:
    return sym.BatchNorm(data, fix_gamma=False, eps=2e-5)


def relu(data: Symbol) -> Symbol:
    return sym.Activation(data, act_type="relu")


def softmax(features: Symbol, classes: int = 10) -> Symbol:
    return sym.SoftmaxOutput(sym.FullyConnected(sym.Flatten(features), num_hidden=classes), name="softmax")


def mlp() -> Symbol:
    net = sym.Flatten(sym.Variable("data"))
    for units in (128, 64):
        net = relu(sym.FullyConnected(net, num_hidden=units))
    return softmax(net)


def lenet() -> Symbol:
    net = sym.Variable("data")
    for filters in (16, 32):
        net = sym.Convolution(net, num_filter=filters, kernel=(5, 5), pad=(2, 2))
        net = relu(sym.Pooling(net, kernel=(2, 2), stride=(2, 2), pool_type="max"))
    return softmax(relu(sym.FullyConnected(sym.Flatten(net), num_hidden=256)))


def resnet20() -> Symbol:
    """With the paper's shortcuts, and no `kernel` in the global pooling, which is MXNet's fast spelling."""
    net = relu(bn(conv(sym.Variable("data"), 16, 3)))
    for filters in (16, 32, 64):
        for unit in range(3):
            stride, shortcut = 2 if filters > 16 and not unit else 1, net
            if stride == 2:
                shortcut = sym.Pooling(net, kernel=(1, 1), stride=(2, 2), pool_type="avg")
                shortcut = sym.Concat(shortcut, shortcut * 0)
            net = relu(bn(conv(relu(bn(conv(net, filters, 3, stride))), filters, 3)) + shortcut)
    return softmax(sym.Pooling(net, global_pool=True, pool_type="avg"))


def example_resnet() -> Symbol:
    """ResNet-20 laid out as in MXNet's image-classification examples.

    The input is normalised, activations come before the convolutions, every stage starts with a projection, and the
    global pooling has a `kernel`.
    """
    net = conv(sym.BatchNorm(sym.identity(sym.Variable("data")), fix_gamma=True, eps=2e-5), 16, 3)
    for filters in (16, 32, 64):
        for unit in range(3):
            stride, active = 2 if filters > 16 and not unit else 1, relu(bn(net))
            shortcut = net if unit else conv(active, filters, 1, stride)
            net = conv(relu(bn(conv(active, filters, 3, stride))), filters, 3) + shortcut
    return softmax(sym.Pooling(relu(bn(net)), global_pool=True, kernel=(7, 7), pool_type="avg"))


def resnet50() -> Symbol:
    net = relu(bn(conv(sym.Variable("data"), 64, 7, 2)))
    net = sym.Pooling(net, kernel=(3, 3), stride=(2, 2), pad=(1, 1), pool_type="max")
    for filters, units in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for unit in range(units):
            stride = 2 if filters > 64 and not unit else 1
            shortcut = net if unit else bn(conv(net, 4 * filters, 1, stride))
            net = relu(bn(conv(relu(bn(conv(net, filters, 1))), filters, 3, stride)))
            net = relu(bn(conv(net, 4 * filters, 1)) + shortcut)
    return softmax(sym.Pooling(net, global_pool=True, pool_type="avg"), 1000)
