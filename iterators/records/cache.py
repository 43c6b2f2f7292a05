"""`cache: true`: records decoded once into one uint8 array."""

from collections.abc import Iterator, Sequence

import numpy as np

from iterators.images.augment import cut, place
from iterators.images.decoding import decode_image
from iterators.images.preprocessing import Preprocessing
from iterators.progress import with_progress
from iterators.records.options import ImageRecordOptions
from iterators.records.record_set import RecordSet
from mxbase.errors import InputError


class RecordCache:
    """Each image lies, scaled and padded, in the top left corner of a canvas that fits them all."""

    def __init__(self, records: RecordSet, options: ImageRecordOptions, preprocessing: Preprocessing) -> None:
        self._records, self._options, self._preprocessing = records, options, preprocessing
        self._size = options.data_shape[1:]
        # The tallest and widest images size the canvas, so that a set over the cap is refused at once.
        heights, widths = records.shapes[:, 0], records.shapes[:, 1]
        extremes = np.array([measure.argmax() for measure in (heights, widths, heights / widths, widths / heights)])
        self._pixels = self._canvas(*np.max([image.shape[1:] for image in self._decoded(extremes)], axis=0))
        self._room = np.empty((len(records), 2), np.int64)
        images = with_progress(self._decoded(np.arange(len(records))), "Filling the cache", len(records))
        for row, image in enumerate(images):
            _, height, width = image.shape
            rows, columns = self._pixels.shape[2:]
            if height > rows or width > columns:  # rounding has made it a pixel larger than the extremes
                smaller, self._pixels = self._pixels, self._canvas(max(height, rows), max(width, columns))
                self._pixels[:row, :, :rows, :columns] = smaller[:row]
            self._pixels[row, :, :height, :width] = image
            self._room[row] = height, width
        self._room -= self._size

    def batches(self, plan: Sequence[np.ndarray], seed: int, epoch: int) -> Iterator[np.ndarray]:
        """The augmented images of each batch of `plan`."""
        placement = place(self._options, self._room, seed, epoch)
        for rows in plan:
            yield self._preprocessing.normalise(cut(self._pixels, rows, placement, self._size))

    def _canvas(self, height: int, width: int) -> np.ndarray:
        count, channels = len(self._records), self._options.data_shape[0]
        if (megabytes := count * channels * int(height) * int(width) / 2**20) > self._options.cache_mb:
            raise InputError(
                f"{self._records.paths[0]}: caching {count:,} images of up to {width}x{height} takes "
                f"{np.ceil(megabytes):,.0f} MB, over cache_mb ({self._options.cache_mb:g}); raise it, or remove cache"
            )
        return np.zeros((count, channels, height, width), np.uint8)

    def _decoded(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        for record, name in self._records.read(rows):
            image = self._preprocessing.before_crop(decode_image(record.image, self._options.data_shape[0], name))
            yield (image if self._options.rand_crop else self._preprocessing.centre(image)).transpose(2, 0, 1)
