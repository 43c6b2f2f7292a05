"""A few wide convolutions behind fixed filters that whiten the image, for accuracy in the least time.

Narrow layers cannot fill a processor's vector units, and a whitened input takes far fewer steps to learn from.
"""

import itertools
import json
from typing import Annotated

import numpy as np
from pydantic import Field, PositiveInt

from mxbase.options import Options
from symbols import blocks, ends
from symbols.graph import builder as sym
from symbols.graph.builder import Symbol
from symbols.model import Task

PATCH, WAVES = 4, 16
FAINT_VARIANCE = 1e-2  # of normalised pixels; whitening what is fainter would only amplify noise
Stage = Annotated[tuple[PositiveInt, ...], Field(min_length=1, max_length=64)]


class WidenetOptions(Options):
    stages: tuple[Stage, ...] = Field(
        ((64, 128), (128, 256), (256,)),
        min_length=1,
        max_length=12,
        description="Filters of each 3x3 convolution, in stages. The stem and each stage but the last halve the image.",
    )
    feature_scale: float = Field(
        0.25, gt=0, description="Multiplies the classifier's input, so that it stands the others' learning rate."
    )


def widenet(options: WidenetOptions, task: Task) -> Symbol:
    net = _whitened(ends.image_input(task, "widenet", min_side=2 ** len(options.stages)), task.image_shape[0])
    for stage, widths in enumerate(options.stages, 1):
        name = f"stage{stage}"
        for number, width in enumerate(widths, 1):
            net = sym.Convolution(
                net, num_filter=width, kernel=(3, 3), pad=(1, 1), no_bias=True, name=f"{name}_conv{number}"
            )
            if number == len(widths) and stage < len(options.stages):
                # Pooling first leaves BatchNorm and the activation a quarter of the values.
                net = sym.Pooling(net, kernel=(2, 2), stride=(2, 2), pool_type="max", name=f"{name}_pool")
            net = blocks.batch_norm(net, f"{name}_bn{number}")
            net = sym.Activation(net, act_type="relu", name=f"{name}_relu{number}")
    net = sym.Flatten(sym.Pooling(net, global_pool=True, pool_type="max", name="global_pool"), name="flatten")
    return ends.classifier(sym._mul_scalar(net, scalar=options.feature_scale, name="features"), task)


def _whitened(data: Symbol, channels: int) -> Symbol:
    """Cosine waves decorrelate the pixels of photographs, and BatchNorm then gives each the same variance."""
    waves = _slowest_waves(channels)
    filters = np.concatenate([waves, -waves])  # with both signs, the ReLU loses nothing
    initial = json.dumps(["constant", {"value": (filters.round(5) + 0.0).tolist()}])
    net = sym.Convolution(
        data,
        weight=sym.Variable("stem_conv_weight", init=initial, lr_mult=0, wd_mult=0),
        num_filter=len(filters),
        kernel=(PATCH, PATCH),
        stride=(2, 2),
        pad=(1, 1),
        no_bias=True,
        name="stem_conv",
    )
    net = sym.BatchNorm(net, fix_gamma=False, eps=FAINT_VARIANCE, momentum=0.9, name="stem_bn")
    return sym.Activation(net, act_type="relu", name="stem_relu")


def _slowest_waves(channels: int) -> np.ndarray:
    """Orthonormal filters across channels, rows and columns. Colour has less detail than brightness, and fewer."""
    across, along = _cosines(channels), _cosines(PATCH)
    frequencies = itertools.product(range(channels), range(PATCH), range(PATCH))
    slowest = sorted(frequencies, key=lambda each: 2 * bool(each[0]) + each[1] + each[2])[:WAVES]
    return np.array(
        [np.einsum("c,y,x->cyx", across[colour], along[down], along[right]) for colour, down, right in slowest]
    )


def _cosines(size: int) -> np.ndarray:
    """The basis of the discrete cosine transform, a row for each frequency."""
    rows = np.cos(np.pi * np.outer(np.arange(size), np.arange(size) + 0.5) / size)
    return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True))
