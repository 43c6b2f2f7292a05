"""Small image and record files for the data tests."""

from pathlib import Path

import cv2
import numpy as np

from iterators.records.options import ImageRecordOptions
from iterators.records.recordio import writing_records
from iterators.records.source import ImageRecordSource
from iterators.source import SourceContext
from tests.helpers.frameworks import mx


def noise(height=8, width=8, channels=3, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, channels), dtype=np.uint8)


def encoded(image, suffix=".png"):
    """An RGB, RGBA or grey image as a file's bytes."""
    order = {1: [0], 3: [2, 1, 0], 4: [2, 1, 0, 3]}[image.shape[2]]
    return cv2.imencode(suffix, image[:, :, order])[1].tobytes()


def write_records(images, labels=None, path="a.rec"):
    """Pack arrays or bytes. Ids start at 100, so that they differ from places."""
    with writing_records(Path(path)) as writer:
        for number, image in enumerate(images):
            label = number % 3 if labels is None else labels[number]
            writer.write(100 + number, np.atleast_1d(label), image if isinstance(image, bytes) else encoded(image))
    return Path(path)


def open_source(batch_size=4, training=True, rank=0, workers=1, run_seed=0, **options):
    options = ImageRecordOptions(**{"path_imgrec": "a.rec", "data_shape": (3, 8, 8), **options})
    return ImageRecordSource(options, SourceContext(batch_size, training, seed=run_seed, rank=rank, workers=workers))


def counted(source, epoch=1, start=0):
    """The ids, images and labels of the rows that count."""
    rows = [
        (batch.ids, *(next(iter(part.values()))[: len(batch.ids)] for part in (batch.data, batch.labels)))
        for batch in source.batches(epoch, start)
    ]
    return [np.concatenate(column) for column in zip(*rows, strict=True)]


def stock_batch(count, path_imgrec="a.rec", **options):
    """The images and labels that MXNet's own iterator gives for a file."""
    index = Path(path_imgrec).with_suffix(".idx")
    batch = mx.io.ImageRecordIter(
        path_imgrec=path_imgrec, path_imgidx=index, batch_size=count, preprocess_threads=1, verbose=False, **options
    ).next()
    return batch.data[0].asnumpy(), batch.label[0].asnumpy()
