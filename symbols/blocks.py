"""The pieces that the built-in models are made of. Every node is named, so that names are the same in any process."""

from typing import Any

from symbols.graph import builder as sym
from symbols.graph.builder import Symbol
from symbols.graph.operators import BILINEAR, ZEROS


def batch_norm(data: Symbol, name: str, *, zero_gamma: bool = False) -> Symbol:
    """BatchNorm with a learned scale, which MXNet's default `fix_gamma=True` would leave at 1."""
    scale = {"gamma": _sym(data).Variable(f"{name}_gamma", init=ZEROS)} if zero_gamma else {}
    return _sym(data).BatchNorm(data, fix_gamma=False, eps=2e-5, momentum=0.9, name=name, **scale)


def conv_factory(
    data: Symbol,
    num_filter: int,
    kernel: int = 3,
    stride: int = 1,
    *,
    name: str,
    suffix: int | str = "",
    dilate: int = 1,
    act_type: str | None = "relu",
    zero_gamma: bool = False,
) -> Symbol:
    """Convolution, BatchNorm and activation, named `NAME_conv`, `NAME_bn` and `NAME_relu`, each followed by `suffix`.

    An odd kernel is padded so that a side of n pixels becomes ceil(n / stride).
    """
    pad = dilate * (kernel - 1) // 2
    net = _sym(data).Convolution(
        data,
        num_filter=num_filter,
        kernel=(kernel, kernel),
        stride=(stride, stride),
        pad=(pad, pad),
        dilate=(dilate, dilate),
        no_bias=True,
        name=f"{name}_conv{suffix}",
    )
    net = batch_norm(net, f"{name}_bn{suffix}", zero_gamma=zero_gamma)
    return _sym(data).Activation(net, act_type=act_type, name=f"{name}_{act_type}{suffix}") if act_type else net


def simple_factory(data: Symbol, ch_1x1: int, ch_3x3: int, *, name: str) -> Symbol:
    """A 1x1 and a 3x3 convolution side by side, concatenated."""
    narrow = conv_factory(data, ch_1x1, 1, name=f"{name}_1x1")
    wide = conv_factory(data, ch_3x3, 3, name=f"{name}_3x3")
    return _sym(data).Concat(narrow, wide, name=f"{name}_concat")


def downsample_factory(data: Symbol, ch_3x3: int, *, name: str) -> Symbol:
    """A strided 3x3 convolution and a max pooling side by side, concatenated, at half the size."""
    strided = conv_factory(data, ch_3x3, 3, 2, name=f"{name}_3x3")
    return _sym(data).Concat(strided, pool_3x3(data, 2, name=f"{name}_pool"), name=f"{name}_concat")


def pool_3x3(data: Symbol, stride: int, *, name: str, pool_type: str = "max") -> Symbol:
    """Pooling whose output has the size of `conv_factory`'s at the same stride; without the pad it is smaller."""
    return _sym(data).Pooling(data, kernel=(3, 3), stride=(stride, stride), pad=(1, 1), pool_type=pool_type, name=name)


def global_average(data: Symbol, name: str = "global_pool") -> Symbol:
    """One number a channel, whatever the size of the image."""
    pooled = _sym(data).Pooling(data, kernel=(1, 1), global_pool=True, pool_type="avg", name=name)
    return _sym(data).Flatten(pooled, name=f"{name}_flatten")


def dropout(data: Symbol, rate: float, name: str) -> Symbol:
    """Dropout, or nothing at rate 0: a graph without random operators needs no reseeding to resume exactly."""
    return _sym(data).Dropout(data, p=rate, name=name) if rate else data


def bilinear_upsample(data: Symbol, channels: int, factor: int, like: Symbol, name: str) -> Symbol:
    """A learned deconvolution by an even `factor` that starts as bilinear interpolation, cut to the size of `like`."""
    net = _sym(data).Deconvolution(
        data,
        weight=_sym(data).Variable(f"{name}_weight", init=BILINEAR),
        num_filter=channels,
        num_group=channels,  # Bilinear fills every filter alike, so without groups it would sum the channels
        kernel=(2 * factor, 2 * factor),
        stride=(factor, factor),
        pad=(factor // 2, factor // 2),
        no_bias=True,
        name=name,
    )
    return crop_like(net, like, f"{name}_crop")


def crop_like(data: Symbol, like: Symbol, name: str) -> Symbol:
    """Drop the rows and columns that upsampling adds when the stride does not divide the image."""
    return _sym(data).slice_like(data, like, axes=(2, 3), name=name)


def pixel_scores(data: Symbol, classes: int, name: str) -> Symbol:
    """A score for each class at each pixel."""
    return _sym(data).Convolution(data, num_filter=classes, kernel=(1, 1), name=name)


def _sym(data: Symbol) -> Any:
    """The operators that suit `data`: users' factories call these blocks with MXNet's own Symbols."""
    if isinstance(data, Symbol):
        return sym
    from mxcompat.engine import mx

    return mx.sym
