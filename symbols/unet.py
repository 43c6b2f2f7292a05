"""A small U-Net (Ronneberger, Fischer and Brox, 2015) with BatchNorm, padded and strided convolutions."""

from typing import Literal

from pydantic import Field, PositiveInt

from mxbase.options import Options
from symbols import blocks, ends
from symbols.blocks import conv_factory
from symbols.graph import builder as sym
from symbols.graph.builder import Symbol
from symbols.model import Task


class UnetOptions(Options):
    widths: tuple[PositiveInt, ...] = Field(
        (16, 32, 64, 128),
        min_length=2,
        max_length=8,
        description="Filters of each level; each is half the last's size.",
    )
    stem_stride: Literal[1, 2] = Field(
        1, description="2 runs the whole network at half the size and upsamples its scores, for a quarter of the work."
    )
    decoder_convs: int = Field(2, ge=1, le=8, description="Convolutions after each skip connection.")
    dropout: float = Field(0.0, ge=0, lt=1, description="Share of the deepest features to drop.")


def unet(options: UnetOptions, task: Task) -> Symbol:
    net = data = ends.image_input(task, "unet")
    classes = ends.class_count(task)
    levels = [(level, width, options.stem_stride * 2 ** (level - 1)) for level, width in enumerate(options.widths, 1)]
    target = ends.mask_stride(task, "unet", levels[-1][2])
    skips = {}
    for level, width, _ in levels:
        net = conv_factory(net, width, 3, 2 if level > 1 else options.stem_stride, name=f"down{level}", suffix=1)
        net = skips[level] = conv_factory(net, width, name=f"down{level}", suffix=2)
    net = blocks.dropout(net, options.dropout, "dropout")
    for level, width, stride in reversed(levels[:-1]):
        if stride >= target:
            net = _up(net, skips[level], width, f"up{level}", options.decoder_convs)
    scores = blocks.pixel_scores(net, classes, "score")
    if target < options.stem_stride:
        scores = blocks.bilinear_upsample(scores, classes, 2, data, "upscore")
    return ends.softmax_head(scores, task)


def _up(net: Symbol, skip: Symbol, width: int, name: str, convs: int) -> Symbol:
    net = sym.Deconvolution(net, num_filter=width, kernel=(2, 2), stride=(2, 2), no_bias=True, name=f"{name}_deconv")
    net = sym.Concat(blocks.crop_like(net, skip, f"{name}_crop"), skip, name=f"{name}_concat")
    for number in range(1, convs + 1):
        net = conv_factory(net, width, name=name, suffix=number)
    return net
