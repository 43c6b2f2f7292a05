"""The `segmentation` source: a list of images and their masks."""

from typing import Any, Literal

from pydantic import Field, model_validator

from iterators.lists.fields import Deviations, FieldOptions, ListOptions, Means, Shape, check_one_a_channel
from iterators.lists.multi_input import MultiInputSource, Rows
from mxbase.errors import InputError

STATE_NAME = "init_h"
_LAYOUT = "a row is index<TAB>image<TAB>mask, or image<TAB>mask"


class SegmentationOptions(ListOptions):
    """Images and masks from a list of `index<TAB>image<TAB>mask` rows; the index is optional."""

    channels: Literal[1, 3] = Field(3, description="Read images as grey or as RGB.")
    mean: Means = Field((0.0,), description="Subtracted from pixels: one value, or one a channel in RGB order.")
    std: Deviations = Field((1.0,), description="Divides pixels after `mean`.")
    init_h: Shape | None = Field(None, description="Add an input `init_h` of zeros, with this shape for each sample.")
    data_name: str = Field("data", min_length=1, description="The symbol's name for the image.")
    label_name: str = Field("softmax_label", min_length=1, description="The symbol's name for the mask.")

    @model_validator(mode="after")
    def _is_consistent(self) -> Any:
        check_one_a_channel(self, self.channels)
        if len({self.data_name, self.label_name, STATE_NAME}) < 3:
            raise ValueError(f"data_name and label_name must differ from each other and from {STATE_NAME}")
        return self

    @property
    def inputs(self) -> dict[str, FieldOptions]:
        image = {"kind": "image", "column": 1, "channels": self.channels, "mean": self.mean, "std": self.std}
        state = {STATE_NAME: {"kind": "zeros", "shape": self.init_h}} if self.init_h else {}
        return {name: FieldOptions.model_validate(field) for name, field in {self.data_name: image, **state}.items()}

    @property
    def labels(self) -> dict[str, FieldOptions]:
        return {self.label_name: FieldOptions.model_validate({"kind": "mask", "column": 2})}


class SegmentationSource(MultiInputSource):
    options_type = SegmentationOptions

    def _checked_rows(self, rows: Rows) -> Rows:
        for line, columns in rows:
            if fault := _fault(columns):
                raise InputError(f"{self._path}:{line}: {fault}; {_LAYOUT}")
        return [(line, columns[-2:]) for line, columns in rows]


def _fault(columns: list[str]) -> str:
    if len(columns) == 1:
        return f"found no tab in {columns[0][:80]!r}"
    if len(columns) > 2 and _is_number(columns[1]):
        return f"the second field is the number {columns[1][:40]}, as in a classification list (pack that with im2rec)"
    if len(columns) > 3:
        return f"found {len(columns)} fields (for more files a row, use type: multi_input)"
    if len(columns) == 3 and not _is_number(columns[0]):
        return f"the index {columns[0][:40]!r} is not a number (a list has no header)"
    if not columns[-2] or _is_number(columns[-2]):
        return "found only one path"
    return ""


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
