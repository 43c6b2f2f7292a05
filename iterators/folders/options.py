"""The options of `image_folder`."""

from typing import Annotated, Any, Literal

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from iterators.images.augment import AS_LIST, CHANNELS_LAST, CROPPED_SHARE, one_a_channel
from iterators.images.headers import MAX_PIXELS
from iterators.images.preprocessing import Preprocessing
from mxbase.options import Options

# ImageNet's colours and size suit most photographs.
PHOTOGRAPHS = Preprocessing((3, 224, 224), (123.675, 116.28, 103.53), (58.395, 57.12, 57.375))
_INHERITED = "Default: training's for validation, else a pretrained model's, else"
_AUGMENTING = (
    *("random_resized_crop", "rand_crop", "rand_mirror", "brightness", "contrast", "saturation", "random_h"),
    "class_balance",
)


class FolderOptions(Options):
    """Images in a folder for each class."""

    path: str = Field(
        ".", min_length=1, description="The folder with the class folders, or with `train/` and `val/` or `test/`."
    )
    data_shape: tuple[Literal[1, 3], PositiveInt, PositiveInt] | None = Field(
        None, description=f"Channels (1 or 3), height and width of the input. {_INHERITED} 3 x 224 x 224."
    )
    mean: Annotated[tuple[float, ...], AS_LIST] = Field(
        (), description=f"Subtracted from pixels of 0 to 255: one value, or one a channel. {_INHERITED} ImageNet's."
    )
    std: Annotated[tuple[PositiveFloat, ...], AS_LIST] = Field(
        (), description=f"Divides pixels after `mean`: one value, or one a channel. {_INHERITED} ImageNet's."
    )
    fit: Literal["crop", "stretch"] | None = Field(
        None, description=f"Crop the centre after `resize`, or stretch the whole image. {_INHERITED} `crop`."
    )
    resize: int | None = Field(
        None,
        ge=1,
        le=10_000,
        description=f"Scale the shorter edge to this before the crop. {_INHERITED} that of `data_shape`, "
        "or 8/7 of it with random crops.",
    )
    inter_method: Literal[0, 1, 2, 3, 4, 9] | None = Field(
        None, description=f"0 nearest, 1 bilinear, 2 cubic, 3 area, 4 Lanczos, 9 automatic. {_INHERITED} 1."
    )
    channels_last: bool | None = Field(None, description=f"{CHANNELS_LAST} Validation's default is training's.")
    random_resized_crop: bool = Field(False, description="Crop a random area and aspect, and scale it to `data_shape`.")
    min_random_area: float = Field(0.08, gt=0, le=1, description="The smallest share of the image in that crop.")
    max_random_area: float = Field(1, gt=0, le=1, description="The largest share of the image in that crop.")
    min_aspect_ratio: float = Field(3 / 4, ge=0.01, description="The smallest width / height of that crop.")
    max_aspect_ratio: float = Field(4 / 3, le=100, description="The largest width / height of that crop.")
    rand_crop: bool = Field(False, description="After `resize`, crop at a random place, not the centre.")
    rand_mirror: bool = Field(False, description="Flip half of the images left to right.")
    brightness: float = Field(0, ge=0, le=1, description="Change brightness by up to this share.")
    contrast: float = Field(0, ge=0, le=1, description="Change contrast by up to this share.")
    saturation: float = Field(0, ge=0, le=1, description="Change saturation by up to this share.")
    random_h: int = Field(0, ge=0, le=180, description="Turn the hue by up to this many steps of two degrees.")
    class_balance: float = Field(
        0,
        ge=0,
        le=1,
        description="Show rare classes more often, in an epoch of the same length: 0 shows each image once, and 1 "
        "every class equally often. For training only.",
    )
    shuffle: bool | None = Field(None, description="Use a new order each epoch. Default: on for training only.")
    check_images: bool | None = Field(
        None, description="Check that every file is a whole image before training. Default: for up to 20,000 files."
    )
    skip_bad: bool = Field(False, description="Check every file, and name, count and leave out those that fail.")
    preprocess_threads: int | None = Field(
        None, ge=1, le=1024, description="Threads that decode; any number gives the same. Default: by the cores."
    )

    @model_validator(mode="before")
    @classmethod
    def _balance_may_be_a_switch(cls, section: Any) -> Any:
        if isinstance(section, dict) and isinstance(section.get("class_balance"), bool):
            return {**section, "class_balance": float(section["class_balance"])}
        return section

    @model_validator(mode="after")
    def _fit_together(self) -> Any:
        if self.data_shape and self.data_shape[1] * self.data_shape[2] > MAX_PIXELS:
            raise ValueError(f"data_shape is over the limit of {MAX_PIXELS:,} pixels")
        if self.rand_crop and self.random_resized_crop:
            raise ValueError("random_resized_crop does its own cropping; remove rand_crop")
        if self.fit == "stretch" and (self.rand_crop or self.resize):
            raise ValueError("fit: stretch shows the whole image; remove rand_crop and resize")
        if self.class_balance and self.shuffle is False:
            raise ValueError("class_balance draws a new order each epoch; remove it, or shuffle: false")
        for name in ("random_area", "aspect_ratio"):
            if getattr(self, f"min_{name}") > getattr(self, f"max_{name}"):
                raise ValueError(f"min_{name} is larger than max_{name}; raise max_{name}")
        return self

    def unaugmented(self) -> "FolderOptions":
        """The same images, in order and as validation sees them."""
        return self.model_copy(update={**dict.fromkeys(_AUGMENTING, False), "shuffle": False})

    def preprocessing(self, inherited: Preprocessing | None, where: object) -> Preprocessing:
        """These options, with `inherited` for what they leave open."""
        usual = inherited or PHOTOGRAPHS
        shape = self.data_shape or usual.shape
        fit = self.fit or ("stretch" if usual.fit == "stretch" and not (self.resize or self.rand_crop) else "crop")
        if usual.resize:
            resize = round(min(shape[1:]) * usual.resize / min(usual.shape[1:]))
        else:
            resize = round(min(shape[1:]) / (CROPPED_SHARE if self.random_resized_crop or self.rand_crop else 1))

        def per_channel(name: str) -> tuple[float, ...]:
            values = getattr(usual, name)
            fitting = values if len(values) == shape[0] else (sum(values) / len(values),)
            return one_a_channel(name, getattr(self, name) or fitting, shape[0], where)

        return Preprocessing(
            shape,
            per_channel("mean"),
            per_channel("std"),
            resize=None if fit == "stretch" else self.resize or resize,
            fit=fit,
            inter_method=usual.inter_method if self.inter_method is None else self.inter_method,
            mean_image=usual.mean_image if shape == usual.shape and not self.mean else (),
            reduced_decoding=True,
            channels_last=usual.channels_last if self.channels_last is None else self.channels_last,
        )
