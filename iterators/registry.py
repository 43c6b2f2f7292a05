"""The kinds of data that a config's `type` can name."""

from iterators.arrays.source import ArraySource
from iterators.folders.source import FolderSource
from iterators.lists.multi_input import MultiInputSource
from iterators.lists.segmentation import SegmentationSource
from iterators.records.source import ImageRecordSource
from iterators.source import Source

SOURCES: dict[str, type[Source]] = {
    "image_folder": FolderSource,
    "image_record": ImageRecordSource,
    "array": ArraySource,
    "segmentation": SegmentationSource,
    "multi_input": MultiInputSource,
}
