"""Encoded images into augmented batches, with OpenCV on threads."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import cv2
import numpy as np

from iterators.images.decoding import decode_image
from iterators.images.headers import read_header
from iterators.images.preprocessing import Preprocessing
from iterators.source import SourceContext
from mxcompat.environment import usable_cores

Reader = Callable[[np.ndarray], Iterable[tuple[bytes, str]]]  # from rows to each image's bytes and its name in errors
_Box = tuple[int, int, int, int]  # top, left, height and width

_CROP_TRIES = 10
# An image's random numbers: its crop's place, the mirror, four for colour, and three for each try at a crop.
_TOP, _LEFT, _MIRROR, _COLOUR, _CROPS = 0, 1, 2, 3, 7
_DRAWS = _CROPS + 3 * _CROP_TRIES
_MOST_THREADS_ON_CPU, _MOST_THREADS_ON_GPU = 8, 32
_PIXELS_A_THREAD = 64 * 64  # with less work an image, threads only wait for each other at the interpreter's lock
_TO_YIQ = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]])
_FROM_YIQ = np.linalg.inv(_TO_YIQ)


class ImageBatcher:
    """Without augmentation an image gets the bits of `steps.apply`. `options` name things as `ImageRecordIter` does.

    With `scales_first`, a random resized crop is cut from the image as `steps` has scaled and padded it.
    """

    def __init__(self, options: Any, steps: Preprocessing, read: Reader, *, scales_first: bool = False) -> None:
        self._options, self._steps, self._read, self._scales_first = options, steps, read, scales_first
        self._areas = options.min_random_area, options.max_random_area
        spread = options.max_aspect_ratio
        self._ratios = (
            (options.min_aspect_ratio, spread) if options.min_aspect_ratio else (max(1 - spread, 0.01), 1 + spread)
        )
        self._crops_resized = options.random_resized_crop and {*self._areas, *self._ratios} != {1}
        self._jitter = (options.brightness, options.contrast, options.saturation, options.random_h)

    def batches(
        self, plan: Sequence[np.ndarray], start: int, context: SourceContext, seed: int, epoch: int
    ) -> Iterator[np.ndarray]:
        """The images of each batch of `plan[start:]`. Each depends only on its place in the epoch's order."""
        threads = self._options.preprocess_threads or self._default_threads(context)
        pool = ThreadPoolExecutor(threads, thread_name_prefix="images")

        def begin(index: int) -> tuple[np.ndarray, list[Future[None]]]:
            rows, bits = plan[index], np.random.PCG64([seed, epoch, 1])  # [seed, epoch] orders the samples
            bits.advance((index * context.workers + context.rank) * len(rows) * _DRAWS)
            draws = np.random.Generator(bits).random((len(rows), _DRAWS))
            batch = np.empty((len(rows), *self._steps.shape), np.float32)
            size = -(-len(rows) // threads)
            pieces = [slice(first, first + size) for first in range(0, len(rows), size)]
            return batch, [pool.submit(self._fill, batch[piece], rows[piece], draws[piece]) for piece in pieces]

        try:
            upcoming = begin(start) if start < len(plan) else None
            for index in range(start, len(plan)):
                assert upcoming
                # The next batch is begun at once, so that no thread waits for the slowest piece of this one.
                (batch, pieces), upcoming = upcoming, begin(index + 1) if index + 1 < len(plan) else None
                for piece in pieces:
                    piece.result()
                yield batch
        finally:
            pool.shutdown(cancel_futures=True)

    def _default_threads(self, context: SourceContext) -> int:
        most = _MOST_THREADS_ON_GPU if context.on_gpu else _MOST_THREADS_ON_CPU
        return min(usable_cores(), most, 1 + math.prod(self._steps.shape[1:]) // _PIXELS_A_THREAD)

    def _fill(self, out: np.ndarray, rows: np.ndarray, draws: np.ndarray) -> None:
        for planes, (content, where), own in zip(out, self._read(rows), draws.tolist(), strict=True):
            image = self._cropped(content, where, own)
            if any(self._jitter):
                image = jittered(
                    image, *((2 * draw - 1) * most for draw, most in zip(own[_COLOUR:], self._jitter, strict=False))
                )
            if self._steps.mirror or (self._options.rand_mirror and own[_MIRROR] < 0.5):
                image = cv2.flip(image, 1)
            # Splitting bytes first is several times faster than a transposing copy.
            for plane, channel in zip(planes, cv2.split(image), strict=True):
                plane[...] = channel
            self._steps.normalise(planes)

    def _cropped(self, content: bytes, where: str, draws: list[float]) -> np.ndarray:
        steps = self._steps
        channels, height, width = steps.shape
        header = read_header(content, where, verify=False)
        if self._crops_resized and not self._scales_first and (box := self._box(header.height, header.width, draws)):
            image = decode_image(content, channels, where, header, min(box[2] / height, box[3] / width))
            down, across = image.shape[0] / header.height, image.shape[1] / header.width
            box = int(box[0] * down), int(box[1] * across), math.ceil(box[2] * down), math.ceil(box[3] * across)
            return steps.scaled(_within(image, box), height, width)
        image = steps.before_crop(steps.decode(content, where, header))
        if self._crops_resized and self._scales_first and (box := self._box(image.shape[0], image.shape[1], draws)):
            return steps.scaled(_within(image, box), height, width)
        if self._options.rand_crop:
            return _within(image, _placed(height, width, image.shape[0], image.shape[1], draws))
        return steps.centre(image)

    def _box(self, rows: int, columns: int, draws: list[float]) -> _Box | None:
        """A random resized crop, drawn as `ImageRecordIter` draws it; None if no try fits the image."""
        (least, most), (narrowest, widest) = self._areas, self._ratios
        for first in range(_CROPS, _DRAWS, 3):
            area = rows * columns * (least + (most - least) * draws[first])
            ratio = narrowest + (widest - narrowest) * draws[first + 1]
            height, width = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
            if draws[first + 2] < 0.5:
                height, width = width, height
            if 0 < height <= rows and 0 < width <= columns:
                return _placed(height, width, rows, columns, draws)
        return None


def jittered(image: np.ndarray, brightness: float, contrast: float, saturation: float, hue: float) -> np.ndarray:
    """A grey or RGB image with each of the first three changed by that share, and its hue turned in steps of 2 degrees.

    All four are linear, so together they take one pass over the pixels.
    """
    gain, slope, colour = (max(1 + share, 0) for share in (brightness, contrast, saturation))
    means = cv2.mean(image)
    if image.shape[2] == 1:
        matrix, grey = np.ones((1, 1)), means[0]
    else:
        cosine, sine = colour * math.cos(math.radians(2 * hue)), colour * math.sin(math.radians(2 * hue))
        matrix = _FROM_YIQ @ [[1, 0, 0], [0, cosine, sine], [0, -sine, cosine]] @ _TO_YIQ
        grey = _TO_YIQ[0] @ means[:3]
    return cv2.transform(image, gain * np.column_stack([slope * matrix, np.full(len(matrix), (1 - slope) * grey)]))


def _placed(height: int, width: int, rows: int, columns: int, draws: list[float]) -> _Box:
    return int(draws[_TOP] * (rows - height + 1)), int(draws[_LEFT] * (columns - width + 1)), height, width


def _within(image: np.ndarray, box: _Box) -> np.ndarray:
    top, left, height, width = box
    return image[top : top + height, left : left + width]
