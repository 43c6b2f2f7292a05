"""Reading masks and depth maps, whose pixels are numbers that no conversion may change."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from iterators.images.decoding import decode_stored, read_image_bytes, turned
from iterators.images.headers import opened, orientation_of
from mxbase.errors import InputError

MAX_MASK_VALUE = 65535
Color = tuple[int, int, int]


def read_mask(path: Path, classes_of: Mapping[Color, int]) -> np.ndarray:
    """Each pixel's class, as height x width uint8 or uint16: its stored number, or else `classes_of` its colour."""
    # OpenCV would turn a palette's indices into colours or grey levels.
    with opened(read_image_bytes(path), str(path)) as image:
        if image.format in ("JPEG", "MPO"):
            raise InputError(f"{path}: a JPEG cannot be a mask, as compression changes its values; save masks as PNG")
        colored = bool(classes_of) or image.mode not in ("1", "L", "P", "I", "I;16", "I;16B", "F")
        values = np.asarray(image.convert("RGB") if colored else image)
        orientation = orientation_of(image)
    if classes_of:
        values = _look_up(values, classes_of, path)
    elif colored:
        if (tinted := (values != values[:, :, :1]).any(axis=2)).any():
            raise InputError(
                f"{path}: this mask holds colours such as {values[tinted][0].tolist()}, not class numbers; "
                "list each class's [red, green, blue] under the option colors"
            )
        values = values[:, :, 0]
    if values.dtype == np.uint8:
        return turned(np.ascontiguousarray(values), orientation)
    if (wrong := ~((values >= 0) & (values <= MAX_MASK_VALUE) & (values == np.floor(values)))).any():
        raise InputError(f"{path}: the mask holds {values[wrong][0]}; a class is a whole number up to {MAX_MASK_VALUE}")
    return turned(values.astype(np.uint8 if values.max() < 256 else np.uint16), orientation)


def read_depth(path: Path) -> np.ndarray:
    """A one-channel image of 8 or 16 bits or of floats, as height x width in its own type."""
    values = decode_stored(read_image_bytes(path), str(path))
    if values.ndim != 2:
        raise InputError(f"{path}: a depth map has one channel, but this has {values.shape[2]}; use kind: image")
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise InputError(f"{path}: the depth map holds NaN or infinity; replace those values")
    return values


def _look_up(pixels: np.ndarray, classes_of: Mapping[Color, int], path: Path) -> np.ndarray:
    weights = np.array([1 << 16, 1 << 8, 1], np.int32)
    colors = sorted(classes_of)
    known, codes = np.array(colors, np.int32) @ weights, pixels.astype(np.int32) @ weights
    places = np.searchsorted(known, codes).clip(max=len(known) - 1)
    if (unknown := known[places] != codes).any():
        y, x = np.argwhere(unknown)[0]
        raise InputError(
            f"{path}: the colour {pixels[y, x].tolist()} at x={x}, y={y} is not in colors; "
            "add it there, or give it as ignore_color"
        )
    return np.array([classes_of[color] for color in colors])[places]
