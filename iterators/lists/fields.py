"""The options of the sources that read lists of files: what each named input or label is, and where it comes from."""

from typing import Annotated, Any, Literal

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from iterators.images.augment import AS_LIST, AS_TEXT
from iterators.images.masks import MAX_MASK_VALUE, Color
from iterators.images.pixel_augment import AugmentOptions
from mxbase.options import Names, Options

Means = Annotated[tuple[float, ...], AS_LIST]
Deviations = Annotated[tuple[PositiveFloat, ...], AS_LIST]
Shape = Annotated[tuple[PositiveInt, ...], AS_LIST]
_Byte = Annotated[int, Field(ge=0, le=255)]
_Color = tuple[_Byte, _Byte, _Byte]

# For each kind, the option that it needs and those that it may have.
_KIND_OPTIONS = {
    "image": ("column", "channels", "mean", "std"),
    "depth": ("column", "mean", "std"),
    "mask": ("column",),
    "class": ("column",),
    "number": ("column", "mean", "std"),
    "array": ("path", "key"),
    "zeros": ("shape",),
}


def check_one_a_channel(options: Any, channels: int) -> None:
    for name in ("mean", "std"):
        if (count := len(getattr(options, name))) not in (1, channels):
            raise ValueError(f"{name} has {count} values for {channels} channel(s); give one, or one a channel")


class FieldOptions(Options):
    """One named input or label."""

    kind: Literal["image", "depth", "mask", "class", "number", "array", "zeros"] = Field(
        description="`image`, `depth` (one channel of up to 16 bits, or floats) and `mask` name a file in the list, "
        "and move together; a `class` or `number` stands in the list; `array` and `zeros` have no column."
    )
    column: PositiveInt | None = Field(None, description="The list's column, counting from 1.")
    channels: Literal[1, 3] = Field(3, description="Read an image as grey or as RGB.")
    mean: Means = Field((0.0,), description="Subtracted from the values: one, or one a channel in RGB order.")
    std: Deviations = Field((1.0,), description="Divides the values after `mean`.")
    path: str | None = Field(None, description="The `.npz` file of an `array`, with a row for each row of the list.")
    key: str | None = Field(None, description="The array's name in that file. Default: this input's or label's name.")
    shape: Shape | None = Field(None, description="The shape of one sample of `zeros`.")

    @model_validator(mode="after")
    def _suits_its_kind(self) -> Any:
        allowed = _KIND_OPTIONS[self.kind]
        if not getattr(self, allowed[0]):
            raise ValueError(f"kind: {self.kind} needs {allowed[0]}")
        for name, field in type(self).model_fields.items():
            if name not in ("kind", *allowed) and getattr(self, name) != field.default:
                raise ValueError(f"kind: {self.kind} has no {name}, only {', '.join(allowed)}")
        check_one_a_channel(self, self.channels if self.kind == "image" else 1)
        return self

    @property
    def is_file(self) -> bool:
        return self.kind in ("image", "depth", "mask")


class ListOptions(AugmentOptions):
    """What `segmentation` and `multi_input` have in common."""

    path_list: str = Field(min_length=1, description="The tab-separated list, with a row for each sample.")
    path_root: str = Field(".", description="The folder that the list's paths start from, itself under `data.root`.")
    shuffle: bool | None = Field(None, description="Use a new order each epoch. Default: on for training only.")
    mask_stride: int = Field(1, ge=1, le=64, description="Shrink per-pixel labels by this factor, rounding up.")
    ignore_label: int = Field(
        255, ge=0, le=MAX_MASK_VALUE, description="The mask value that is no class; it also pads."
    )
    colors: tuple[_Color, ...] = Field(
        (), max_length=MAX_MASK_VALUE, description="For masks of colours: each class's `[red, green, blue]`, in order."
    )
    ignore_color: _Color | None = Field(None, description="The colour that stands for `ignore_label`.")
    class_names: Annotated[Names, AS_TEXT] = Field(
        (), description="Names in the order of the classes, or a `.txt` file of them."
    )
    class_balance: float = Field(
        0,
        ge=0,
        le=1,
        description="Favour rare classes: keep a random share, (rarest class's pixels / this class's) to this power, "
        "of each class's pixels, and ignore the rest. 0 keeps all, and 1 makes the classes equal. For training only.",
    )
    scan: bool = Field(
        True,
        description="Check every file and count the classes before training. Without it, files are checked when "
        "first read, and `data.num_classes` and a size must be given.",
    )
    cache: bool = Field(False, description="Keep decoded files in memory.")
    cache_mb: float = Field(2048, gt=0, description="The most that the cache holds; further files are read each time.")
    preprocess_threads: int = Field(
        1, ge=1, le=256, description="Threads that make a batch; any number gives the same."
    )

    @model_validator(mode="after")
    def _is_complete(self) -> Any:
        if self.ignore_color and not self.colors:
            raise ValueError("ignore_color needs colors")
        if len(self.classes_of_colors()) < len(self.colors) + bool(self.ignore_color):
            raise ValueError("a colour is given twice; each class, and ignore_color, needs its own")
        if self.class_balance and not self.scan:
            raise ValueError("class_balance needs the counts that scan makes; keep one")
        if not (self.scan or self.output_size or self.cut_off_size):
            raise ValueError("without scan the largest image is unknown; set output_size or cut_off_size")
        return self

    def classes_of_colors(self) -> dict[Color, int]:
        ignored = {self.ignore_color: self.ignore_label} if self.ignore_color else {}
        return {color: number for number, color in enumerate(self.colors)} | ignored
