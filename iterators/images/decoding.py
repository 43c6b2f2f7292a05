"""Finding and decoding images, with the checks that OpenCV and MXNet leave out."""

import io
import os
import warnings
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from mxbase.errors import InputError

MAX_PIXELS = 100_000_000
MAX_IMAGE_BYTES = (1 << 29) - 1024  # what a record can hold
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm")
JPEG_END = b"\xff\xd9"
PNG_END = b"IEND\xaeB`\x82"
_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "PPM")

# Pillow warns a little below our own limit, and about metadata that we never read, without naming the file.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", category=UserWarning, module="PIL")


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


def decode_image(content: bytes, channels: int, where: str) -> np.ndarray:
    """Encoded bytes as height x width x `channels` uint8: grey, RGB or RGBA. `where` names them in errors."""
    if channels not in (1, 3, 4):
        raise InputError(f"{where}: an image has 1, 3 or 4 channels, not {channels}")
    check_image(content, where)
    return decode_pixels(content, channels, where)


def decode_pixels(content: bytes, channels: int, where: str) -> np.ndarray:
    """`decode_image` for bytes that have already passed `check_image`."""
    mode = {1: cv2.IMREAD_GRAYSCALE, 3: cv2.IMREAD_COLOR, 4: cv2.IMREAD_UNCHANGED}[channels]
    image = decode_checked(content, mode, where)
    if channels == 1:
        return image[:, :, None]
    if channels == 4 and (image.shape[2:] != (4,) or image.dtype != np.uint8):
        raise InputError(f"{where}: 4 channels are wanted, but this is not an 8-bit image with alpha; use 3 or 1")
    return cv2.cvtColor(image, cv2.COLOR_BGR2RGB if channels == 3 else cv2.COLOR_BGRA2RGBA)


def decode_checked(content: bytes, mode: int, where: str) -> np.ndarray:
    """What OpenCV makes of bytes that passed `check_image`, in its own channel order."""
    try:
        image = cv2.imdecode(np.frombuffer(content, np.uint8), mode)
    except cv2.error:
        image = None
    if image is None:
        raise InputError(f"{where}: the image is damaged and cannot be decoded; replace or remove it")
    return image


def engine_decodes(content: bytes) -> bool:
    """Whether the OpenCV inside MXNet, which lacks some of our formats, knows this one: JPEG, PNG, BMP or TIFF."""
    return content.startswith((b"\xff\xd8", b"\x89PNG", b"BM", b"II*\0", b"MM\0*"))


def check_image(content: bytes, where: str) -> tuple[int, int, int]:
    """The height, width and channels of a whole image within the pixel limit, mostly from its header alone."""
    too_large = InputError(f"{where}: the image is over the limit of {MAX_PIXELS:,} pixels; scale it down")
    try:
        with Image.open(io.BytesIO(content), formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            # MXNet decodes half a JPEG without a word. Whole files may have trailing bytes, so Pillow decides.
            if not content.endswith((JPEG_END, PNG_END)):
                image.load()
            return image.height, image.width, 3 if image.mode == "P" else len(image.getbands())
    except Image.DecompressionBombError:
        raise too_large from None
    except Image.UnidentifiedImageError:
        raise InputError(f"{where}: this is not a {', '.join(_FORMATS)} image; replace or remove it") from None
    except (OSError, ValueError, SyntaxError) as error:
        raise InputError(f"{where}: the image is cut short or damaged ({error}); replace or remove it") from None
