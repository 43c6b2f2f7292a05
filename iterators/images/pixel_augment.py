"""Augmentation that moves an image and its per-pixel companions together.

It crops before it scales and works on bytes through lookup tables, so it touches few pixels, and each of them briefly.
"""

from typing import Annotated, Any, NamedTuple

import cv2
import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from mxbase.options import Options

MAX_SIDE = 10_000
HUES = 180  # OpenCV's 8-bit hue counts in steps of two degrees, as MXNet's `random_h` does
LEAST_KEPT_SHARE = 0.01  # or a class of a few stray pixels would empty every mask
_BYTES = np.arange(256)

Size = tuple[int, int]
_Side = Annotated[int, Field(ge=1, le=MAX_SIDE)]
_SizeOption = Annotated[
    tuple[_Side, _Side], BeforeValidator(lambda value: (value, value) if isinstance(value, int) else value)
]


class AugmentOptions(Options):
    output_size: _SizeOption | None = Field(
        None,
        description="Height and width of every sample: stretched to it, or with `rand_crop` cropped to it. "
        "Default: whole images, each batch with its own shape.",
    )
    cut_off_size: _SizeOption | None = Field(
        None, description="Crop whole images to at most this size: at random in training, else at the centre."
    )
    rand_crop: bool = Field(False, description="Cut `output_size` from a random place; a smaller image is padded.")
    rand_mirror: bool = Field(False, description="Flip half of the samples left to right.")
    min_random_scale: float = Field(1, ge=0.01, le=16, description="The least factor to scale by before cropping.")
    max_random_scale: float = Field(1, ge=0.01, le=16, description="The greatest factor to scale by before cropping.")
    random_h: int = Field(0, ge=0, le=HUES, description="Turn the hue by up to this many steps of two degrees.")
    random_s: int = Field(0, ge=0, le=255, description="Add up to this much to the saturation (0 to 255), or take it.")
    random_v: int = Field(0, ge=0, le=255, description="Add up to this much to the brightness (0 to 255), or take it.")

    @model_validator(mode="after")
    def _agree(self) -> Any:
        if self.min_random_scale > self.max_random_scale:
            raise ValueError("min_random_scale is above max_random_scale; set both, the smaller first")
        if self.output_size and self.cut_off_size:
            raise ValueError("cut_off_size is for whole images, and output_size for a fixed size; keep one")
        if self.rand_crop and not (self.output_size or self.cut_off_size):
            raise ValueError("rand_crop needs a size to crop to; set output_size")
        return self

    @property
    def stretches(self) -> bool:
        return self.output_size is not None and not self.rand_crop

    def scaled(self, size: Size, scale: float) -> Size:
        """The size of an image after scaling and before cropping."""
        height, width = self.output_size if self.output_size and self.stretches else size
        return max(1, round(height * scale)), max(1, round(width * scale))

    def canvas(self, size: Size, scale: float) -> Size:
        """The size of the sample that an image becomes."""
        height, width = self.scaled(size, scale)
        most = self.cut_off_size or (height, width)
        return self.output_size or (min(height, most[0]), min(width, most[1]))


class Window(NamedTuple):
    """Which part of the files becomes which part of the sample. The rest of the sample is padding."""

    source: tuple[slice, slice]
    target: tuple[slice, slice]
    canvas: Size
    mirrored: bool

    def take(self, pixels: np.ndarray, *, blend: bool) -> np.ndarray:
        """What fills `target`. Without `blend` every value is one of the file's, as masks and depth need."""
        part = pixels[self.source]
        height, width = (span.stop - span.start for span in self.target)
        if part.shape[:2] != (height, width):
            # Plain INTER_NEAREST takes corners where INTER_LINEAR takes centres, which shifts a mask off its image.
            part = cv2.resize(
                part, (width, height), interpolation=cv2.INTER_LINEAR if blend else cv2.INTER_NEAREST_EXACT
            )
        return cv2.flip(part, 1) if self.mirrored else part


def draw_window(options: AugmentOptions, size: Size, random: np.random.Generator, *, centred: bool) -> Window:
    """A sample's geometry, for files of `size`."""
    scale = random.uniform(options.min_random_scale, options.max_random_scale)
    canvas = options.canvas(size, scale)
    source, target = [], []
    for side, scaled, wanted in zip(size, options.scaled(size, scale), canvas, strict=True):
        shown = min(scaled, wanted)
        taken = max(1, round(side * shown / scaled))
        place = 0.5 if centred else random.random()
        start, offset = int(place * (side - taken + 1)), int(place * (wanted - shown + 1))
        source.append(slice(start, start + taken))
        target.append(slice(offset, offset + shown))
    mirrored = options.rand_mirror and random.random() < 0.5
    return Window((source[0], source[1]), (target[0], target[1]), canvas, mirrored)


def jittered_planes(image: np.ndarray, options: AugmentOptions, random: np.random.Generator) -> list[np.ndarray]:
    """The channels of a grey or RGB uint8 image, after a random shift of hue, saturation and value."""
    limits = (options.random_h, options.random_s, options.random_v)
    if not any(limits):
        return list(cv2.split(image))
    hue, saturation, value = (int(random.integers(-limit, limit + 1)) for limit in limits)
    return list(cv2.split(shift_hsv(image, hue, saturation, value)))


def shift_hsv(image: np.ndarray, hue: int, saturation: int, value: int) -> np.ndarray:
    """Hue goes round its circle; saturation and value stop at their ends."""
    if np.atleast_3d(image).shape[2] == 1:
        return _added(image, value)
    hues, saturations, values = cv2.split(cv2.cvtColor(image, cv2.COLOR_RGB2HSV))
    hues = cv2.LUT(hues, ((_BYTES + hue) % HUES).astype(np.uint8))
    shifted = (hues, _added(saturations, saturation), _added(values, value))
    return cv2.cvtColor(cv2.merge(shifted), cv2.COLOR_HSV2RGB)


def _added(plane: np.ndarray, shift: int) -> np.ndarray:
    """Through a table, since `cv2.add` takes a very small image for a scalar."""
    return cv2.LUT(plane, np.clip(_BYTES + shift, 0, 255).astype(np.uint8))


def kept_shares(pixels: np.ndarray, balance: float, ignore_label: int) -> np.ndarray:
    """For each mask value, the share of its pixels to learn from, given how many `pixels` have each value.

    SoftmaxOutput has no class weights, but ignoring pixels at random gives the same gradient on average.
    """
    counts = np.delete(pixels, ignore_label)
    rarest = counts[counts > 0].min(initial=pixels.max())
    return np.clip((rarest / np.maximum(pixels, 1)) ** balance, LEAST_KEPT_SHARE, 1).astype(np.float32)


def shrunk(size: Size, stride: int) -> Size:
    """A cell for every `stride` pixels, and one for what is left over: the size that strided layers give."""
    return -(-size[0] // stride), -(-size[1] // stride)


def cell_centres(pixels: np.ndarray, stride: int) -> np.ndarray:
    """The middle pixel of each cell of `shrunk`."""
    rows, columns = ((np.arange(0, side, stride) + stride // 2).clip(max=side - 1) for side in pixels.shape)
    return pixels[np.ix_(rows, columns)]
