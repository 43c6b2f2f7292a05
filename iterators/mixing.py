"""Cutout and mixup, on finished training batches from any source."""

from dataclasses import replace

import numpy as np
from pydantic import Field

from iterators.source import Batch
from mxbase.options import Options


class MixingOptions(Options):
    """The config section `augment`."""

    cutout: int = Field(0, ge=0, description="The side of a square of each image that is set to zero.")
    mixup: float = Field(0, ge=0, description="Blend each sample with another; this is the paper's alpha, such as 0.2.")


def mix(batch: Batch, options: MixingOptions, random: np.random.Generator) -> Batch:
    """A new batch with the same labels."""
    data = batch.data
    rows = len(next(iter(data.values())))
    if options.mixup:
        # Blending by Beta(a + 1, a) under the first sample's label gives, in expectation, the gradient of blending
        # both samples and labels by Beta(a, a). So labels stay whole, and any loss head works.
        shares = random.beta(options.mixup + 1, options.mixup, rows).astype(np.float32)
        partners = random.permutation(rows)
        data = {name: (array.T * shares + array[partners].T * (1 - shares)).T for name, array in data.items()}
    if options.cutout:
        centres = random.random((rows, 2))
        data = {
            name: _cut(array, centres, options.cutout) if array.ndim == 4 else array for name, array in data.items()
        }
    return replace(batch, data=data)


def _cut(images: np.ndarray, centres: np.ndarray, side: int) -> np.ndarray:
    images = images.copy()
    for image, (top, left) in zip(images, (centres * images.shape[2:]).astype(int) - side // 2, strict=True):
        image[:, max(top, 0) : top + side, max(left, 0) : left + side] = 0
    return images
