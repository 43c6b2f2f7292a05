"""Residual networks (He et al., 2015), with the activation after the sum."""

from typing import Literal

from pydantic import Field, field_validator

from mxbase.errors import InputError
from mxbase.options import Options
from symbols import blocks, ends
from symbols.blocks import conv_factory
from symbols.graph import builder as sym
from symbols.graph.builder import Symbol
from symbols.model import Task

LARGE_UNITS = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3), 152: (3, 8, 36, 3)}
FIRST_BOTTLENECK_DEPTH = 50
SMALL_IMAGE_SIDE = 64


class ResnetOptions(Options):
    depth: int = Field(
        20, ge=8, le=1202, description="6n+2 (20, 32, 56, 110...) for small images; 18, 34, 50, 101 or 152 for large."
    )
    family: Literal["auto", "small", "large"] = Field(
        "auto",
        description="Depths 50 and 152 exist in both families; `auto` takes `small` for images of up to 64 pixels.",
    )
    zero_init_gamma: bool = Field(
        False, description="Start each unit's last BatchNorm scale at 0, so that the unit starts as the identity."
    )

    @field_validator("depth")
    @classmethod
    def _is_a_known_depth(cls, depth: int) -> int:
        if depth % 6 != 2 and depth not in LARGE_UNITS:
            below = depth - (depth - 2) % 6
            raise ValueError(f"use 6n+2 layers, such as {below} or {below + 6}, or else 18, 34, 50, 101 or 152")
        return depth


def resnet(options: ResnetOptions, task: Task) -> Symbol:
    data = ends.image_input(task, "resnet", min_side=4)
    small_image = min(task.image_shape[1:]) <= SMALL_IMAGE_SIDE
    families = [
        name for name, has in (("small", options.depth % 6 == 2), ("large", options.depth in LARGE_UNITS)) if has
    ]
    family = families[0 if small_image else -1] if options.family == "auto" else options.family
    if family not in families:
        raise InputError(f"model.family: the {family} ResNets have no depth {options.depth}; use family: {families[0]}")
    net = _small_body(data, options) if family == "small" else _large_body(data, options, small_image)
    return ends.classifier(blocks.global_average(net), task)


def _small_body(data: Symbol, options: ResnetOptions) -> Symbol:
    net = conv_factory(data, 16, name="stem")
    for stage, width in enumerate((16, 32, 64), 1):
        for unit in range(1, options.depth // 6 + 1):
            name = f"stage{stage}_unit{unit}"
            halves = stage > 1 and unit == 1
            shortcut = _padded_shortcut(net, name) if halves else net
            net = _unit(net, shortcut, [(width, 3, 2 if halves else 1), (width, 3, 1)], name, options)
    return net


def _padded_shortcut(data: Symbol, name: str) -> Symbol:
    """The paper's shortcut without parameters: every second pixel, and zeros for the new channels."""
    kept = sym.Pooling(data, kernel=(1, 1), stride=(2, 2), pool_type="avg", name=f"{name}_shortcut_pool")
    return sym.Concat(kept, sym.zeros_like(kept, name=f"{name}_shortcut_zeros"), name=f"{name}_shortcut")


def _large_body(data: Symbol, options: ResnetOptions, small_image: bool) -> Symbol:
    if small_image:  # the usual stem would leave the last stage a single pixel
        net = conv_factory(data, 64, name="stem")
    else:
        net = blocks.pool_3x3(conv_factory(data, 64, 7, 2, name="stem"), 2, name="stem_pool")
    channels = 64
    for stage, units in enumerate(LARGE_UNITS[options.depth], 1):
        width = 32 * 2**stage
        for unit in range(1, units + 1):
            name = f"stage{stage}_unit{unit}"
            stride = 2 if stage > 1 and unit == 1 else 1
            if options.depth >= FIRST_BOTTLENECK_DEPTH:
                layers = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
            else:
                layers = [(width, 3, stride), (width, 3, 1)]
            shortcut = net
            if channels != layers[-1][0]:
                channels = layers[-1][0]
                shortcut = conv_factory(net, channels, 1, stride, name=f"{name}_shortcut", act_type=None)
            net = _unit(net, shortcut, layers, name, options)
    return net


def _unit(
    net: Symbol, shortcut: Symbol, layers: list[tuple[int, int, int]], name: str, options: ResnetOptions
) -> Symbol:
    """`layers` holds the filters, kernel and stride of each convolution."""
    for number, layer in enumerate(layers[:-1], 1):
        net = conv_factory(net, *layer, name=name, suffix=number)
    last = len(layers)
    net = conv_factory(net, *layers[-1], name=name, suffix=last, act_type=None, zero_gamma=options.zero_init_gamma)
    net = sym.elemwise_add(net, shortcut, name=f"{name}_add")
    return sym.Activation(net, act_type="relu", name=f"{name}_relu{last}")
