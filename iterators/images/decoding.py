"""Finding and decoding images: upright, without alpha unless it is asked for, and by the top 8 of 16 bits."""

import os
from pathlib import Path

import cv2
import numpy as np

from iterators.images.headers import Header, opened, read_header
from mxbase.errors import InputError

MAX_IMAGE_BYTES = (1 << 29) - 1024  # what a record can hold
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm")
# OpenCV blends a TIFF's alpha into its colours, and its versions disagree on the rest of these two formats.
_PILLOW_DECODES = ("TIFF", "WEBP")
_JPEG_REDUCTIONS = {
    1: 0,
    2: cv2.IMREAD_REDUCED_GRAYSCALE_2,
    4: cv2.IMREAD_REDUCED_GRAYSCALE_4,
    8: cv2.IMREAD_REDUCED_GRAYSCALE_8,
}
_GREY_WEIGHTS = np.array([3737, 19234, 9797], np.int32)  # libpng's for blue, green and red, of 2 ** 15


def find_images(folder: Path, suffixes: tuple[str, ...] = IMAGE_SUFFIXES, *, recursive: bool = True) -> list[Path]:
    """The images in and below `folder`, sorted, without hidden files such as macOS's `._name.jpg`."""
    if not folder.is_dir():
        raise InputError(f"{folder}: there is no such folder")
    found: list[Path] = []
    for parent, folders, files in os.walk(folder, followlinks=True):
        here = Path(parent)
        # A link to a folder that we are already inside would never end.
        inside = {path.resolve() for path in (here, *here.parents)}
        folders[:] = sorted(n for n in folders if recursive and n[0] != "." and (here / n).resolve() not in inside)
        found += [here / name for name in sorted(files) if name[0] != "." and name.lower().endswith(suffixes)]
    return found


def read_image(path: Path, channels: int = 3) -> np.ndarray:
    """An image file as height x width x `channels` uint8: grey, RGB or RGBA."""
    return decode_image(read_image_bytes(path), channels, str(path))


def read_image_bytes(path: Path) -> bytes:
    """An image file as it is stored."""
    try:
        if (size := path.stat().st_size) > MAX_IMAGE_BYTES:
            raise InputError(f"{path}: {size:,} bytes is over the limit of {MAX_IMAGE_BYTES:,} for an image")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check the path") from None
    except UnicodeEncodeError:
        raise InputError(f"{path}: this locale cannot name the file; set PYTHONUTF8=1") from None


def decode_image(
    content: bytes, channels: int, where: str, header: Header | None = None, shrink: float = 1
) -> np.ndarray:
    """Encoded bytes as height x width x `channels` uint8: grey, RGB or RGBA. `where` names them in errors.

    The image is halved as often as fits into the factor `shrink`, which a JPEG decoder does almost for free.
    """
    if channels not in (1, 3, 4):
        raise InputError(f"{where}: an image has 1, 3 or 4 channels, not {channels}")
    header = header or read_header(content, where, verify=False)
    if channels == 4 or header.format in _PILLOW_DECODES:
        image = _with_channels(decode_stored(content, where, header), channels, where)
    else:
        reduction = max(each for each in _JPEG_REDUCTIONS if each <= max(shrink, 1)) if header.format == "JPEG" else 1
        mode = cv2.IMREAD_COLOR if channels == 3 else cv2.IMREAD_GRAYSCALE
        image = _by_opencv(content, mode | cv2.IMREAD_IGNORE_ORIENTATION | _JPEG_REDUCTIONS[reduction], where)
        image, shrink = turned(image, header.orientation), shrink / reduction
    while shrink >= 2 and min(image.shape[:2]) >= 2:
        image, shrink = cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA), shrink / 2
    return swap_red_and_blue(image)


def decode_stored(content: bytes, where: str, header: Header | None = None) -> np.ndarray:
    """The upright image with the file's own channels and number type, in OpenCV's order: grey, BGR or BGRA."""
    header = header or read_header(content, where, verify=False)
    if header.format not in _PILLOW_DECODES:
        return turned(_by_opencv(content, cv2.IMREAD_UNCHANGED, where), header.orientation)
    with opened(content, where) as image:
        if image.mode.startswith("I;16"):
            values = np.asarray(image).astype(np.uint16)
        elif image.mode in ("I", "F"):
            values = np.asarray(image).astype(np.float32)
        elif image.mode in ("1", "L"):
            values = np.array(image.convert("L"))
        else:
            values = swap_red_and_blue(
                np.asarray(image.convert("RGBA" if image.mode in ("RGBA", "LA", "PA") else "RGB"))
            )
    return turned(values, header.orientation)


def turned(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Pixels as they are meant to be seen, given their EXIF orientation."""
    if orientation == 1:
        return pixels
    if orientation > 4:
        pixels = cv2.transpose(pixels)
    axis = (None, 1, -1, 0)[(orientation - 1) % 4]
    return pixels if axis is None else cv2.flip(pixels, axis)


def swap_red_and_blue(image: np.ndarray) -> np.ndarray:
    """From OpenCV's order of channels to ours, or back. Grey gets a last axis of 1."""
    if image.ndim == 2 or image.shape[2] == 1:
        return np.atleast_3d(image)
    return cv2.cvtColor(image, cv2.COLOR_BGR2RGB if image.shape[2] == 3 else cv2.COLOR_BGRA2RGBA)


def for_mxnet(content: bytes, where: str) -> bytes:
    """Bytes that MXNet decodes as `decode_image` does `content`: the same bytes if they can be, else a PNG."""
    header = read_header(content, where, verify=False)
    if header.suits_mxnet:
        return content
    return cv2.imencode(".png", _in_bytes(decode_stored(content, where, header), where))[1].tobytes()


def _by_opencv(content: bytes, mode: int, where: str) -> np.ndarray:
    try:
        image = cv2.imdecode(np.frombuffer(content, np.uint8), mode)
    except cv2.error:
        image = None
    if image is None:
        raise InputError(f"{where}: the image is damaged and cannot be decoded; replace or remove it")
    return image


def _in_bytes(image: np.ndarray, where: str) -> np.ndarray:
    if image.dtype not in (np.uint8, np.uint16):
        raise InputError(
            f"{where}: the image holds signed or 32-bit numbers, of no known range; save it with 8 or 16 bits"
        )
    return image if image.dtype == np.uint8 else (image >> 8).astype(np.uint8)


def _with_channels(stored: np.ndarray, channels: int, where: str) -> np.ndarray:
    """What OpenCV makes of the same pixels in a PNG."""
    image = np.atleast_3d(_in_bytes(stored, where))
    if image.shape[2] == channels:
        return image
    if channels == 4:
        raise InputError(f"{where}: 4 channels are wanted, but this is not an image with alpha; use 3 or 1")
    if channels == 1:
        return (image[:, :, :3] @ _GREY_WEIGHTS >> 15).astype(np.uint8)
    return cv2.cvtColor(image, cv2.COLOR_GRAY2BGR if image.shape[2] == 1 else cv2.COLOR_BGRA2BGR)
