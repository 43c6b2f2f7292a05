"""From what users name on the command line to batches for a network, a few samples at a time."""

import itertools
import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from iterators.images.decoding import decode_image, read_image
from iterators.images.preprocessing import Preprocessing
from mxbase.errors import InputError
from mxbase.text_table import shape_text
from trainer.checkpoints.locate import Checkpoint, Epoch, locate
from trainer.inference.arrays import read_array_items
from trainer.inference.inputs import Input, Item, read_items
from trainer.inference.model import SavedModel
from trainer.inference.run_notes import Shapes, input_shapes, main_input

STATE_NAME = "init_h"  # the input that segmentation data fills with zeros
LARGEST_DEFAULT_BATCH = 64
DEFAULT_BATCH_VALUES = 2**20
log = logging.getLogger("mxtrain")


@dataclass(frozen=True)
class InferenceOptions:
    """The keyword arguments that `predict`, `extract` and `evaluate` share. Each is the flag of the same name."""

    epoch: Epoch = None
    symbol: str | Path | None = None
    shape: Shapes = None
    batch_size: int | None = None
    device: str = "auto"
    backend: str = "auto"
    root: str | Path | None = None
    zeros: Sequence[str] = ()
    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None
    channel_order: str | None = None
    resize: int | None = None
    fit: str | None = None

    def __post_init__(self) -> None:
        for flag, number in (("--batch-size", self.batch_size), ("--resize", self.resize)):
            if number is not None and number < 1:
                raise InputError(f"{flag} {number}: give a number from 1 up")
        if self.channel_order not in (None, "rgb", "bgr") or self.fit not in (None, "crop", "stretch", "whole"):
            raise InputError("channel_order is rgb or bgr, and fit is crop, stretch or whole")

    @property
    def image_changes(self) -> dict[str, Any]:
        """The fields of a `Preprocessing` that the user has set."""
        changes: dict[str, Any] = {
            name: getattr(self, name) for name in ("mean", "std", "channel_order", "resize", "fit")
        }
        changes = {name: value for name, value in changes.items() if value is not None}
        return changes | {name: tuple(np.ravel(changes[name]).tolist()) for name in ("mean", "std") if name in changes}

    def network(self, checkpoint: str | Path | Checkpoint, layers: Any = (), **options: Any) -> SavedModel:
        found = checkpoint if isinstance(checkpoint, Checkpoint) else locate(checkpoint, self.epoch, self.symbol)
        return SavedModel(found, layers, device=self.device, backend=self.backend, **options)


@dataclass(frozen=True)
class Sample:
    """One input, ready for the network."""

    item: Item
    data: dict[str, np.ndarray]
    image_size: tuple[int, int] | None  # the height and width that its image had, if it was one


class Batcher:
    """Prepares inputs for a network as its run did, or as the options say."""

    def __init__(self, network: SavedModel, options: InferenceOptions) -> None:
        self.network, self.options = network, options
        self.main = main_input(network.inputs, network.info)
        self.shapes = input_shapes(network.inputs, options.shape, network.info)
        if unknown := [name for name in options.zeros if name not in self.shapes]:
            raise InputError(f"--zeros {unknown[0]}: give its shape, as in --shape {unknown[0]}=128")
        self._zeros = {*options.zeros, *({STATE_NAME} & set(network.info.inputs) & set(network.inputs))}
        self._preprocessing: dict[str, Preprocessing] = {}
        self._warned: set[str] = set()

    def batches(self, inputs: Input | Sequence[Input]) -> Iterator[tuple[list[Sample], dict[str, np.ndarray]]]:
        """Consecutive samples of one shape, and their stacked arrays by input name."""
        items = read_items(inputs, self.options.root, lambda source: read_array_items(source, self.network))
        for shapes, alike in itertools.groupby(map(self._prepare, items), _shapes_of):
            fitting = DEFAULT_BATCH_VALUES // max(sum(map(math.prod, shapes)), 1)
            size = self.options.batch_size or min(max(fitting, 1), LARGEST_DEFAULT_BATCH)
            while samples := list(itertools.islice(alike, size)):
                yield samples, {name: np.stack([each.data[name] for each in samples]) for name in samples[0].data}

    def outputs(self, inputs: Input | Sequence[Input]) -> Iterator[tuple[list[Sample], dict[str, np.ndarray]]]:
        """Samples, and the network's outputs with exactly one row for each."""
        for samples, data in self.batches(inputs):
            outputs = self.network.forward(data)
            for name, values in outputs.items():
                if values.shape[:1] != (len(samples),):
                    if self.options.batch_size != 1:
                        raise InputError(
                            f"{name} is {shape_text(values.shape)} for {len(samples)} inputs, not a row for each; "
                            "use --batch-size 1"
                        )
                    outputs[name] = values[None]
            yield samples, outputs

    def preprocessing(self, name: str) -> Preprocessing:
        """How an image becomes the input `name`."""
        if name not in self._preprocessing:
            self._preprocessing[name] = self._choose_preprocessing(name)
        return self._preprocessing[name]

    def _choose_preprocessing(self, name: str) -> Preprocessing:
        shape: Any = self.shapes.get(name)
        if shape is None or len(shape) != 3 or shape[0] not in (1, 3, 4):
            known = f"is {shape_text(shape)}, which is no image" if shape else "has no stored shape"
            raise InputError(f"the input {name} {known}; give channels, height and width, as in --shape 3,224,224")
        own, changes = self.network.info.preprocessing.get(name), self.options.image_changes
        if own is None:
            chosen = replace(Preprocessing(shape, fit="crop" if self.options.resize else "stretch"), **changes)
            log.info("images become %s: %s", name, _describe(chosen))
        else:
            if "mean" in changes:
                changes["mean_image"] = ()
            if own.shape != shape and own.fit != "stretch":  # the run's scale and crop were for another size
                changes = {"resize": None, "fit": "crop" if self.options.resize else "stretch", **changes}
            chosen = replace(own, shape=shape, **changes)
            if chosen.mean_image and (shape != own.shape or chosen.fit == "whole"):
                raise InputError(
                    f"the run subtracts a mean image of {shape_text(own.shape)}; for other sizes give --mean"
                )
        for flag, values in (("--mean", chosen.mean), ("--std", chosen.std)):
            if len(values) not in (1, shape[0]) or not np.isfinite(values).all() or (flag == "--std" and 0 in values):
                raise InputError(f"{flag} {values}: give one finite number or {shape[0]}, and no 0 to divide by")
        return chosen

    def _prepare(self, item: Item) -> Sample:
        images = dict(item.pixels)
        if item.image is not None:
            channels = self.preprocessing(self.main).shape[0]
            is_file = isinstance(item.image, Path)
            images[self.main] = _read(item, channels) if is_file else decode_image(item.image, channels, item.where)
        elif not images and self.options.image_changes:
            raise InputError(f"{item.where}: arrays are fed as they are, so leave out --mean, --std and the like")
        data = {name: self._from_image(name, image, item) for name, image in images.items()}
        data |= {name: np.asarray(values, np.float32) for name, values in item.arrays.items()}
        data |= {name: np.zeros(self.shapes[name], np.float32) for name in self._zeros if name not in data}
        if absent := [name for name in self.network.inputs if name not in data]:
            raise InputError(
                f"{self.network.where} needs {', '.join(absent)}, found neither among the weights nor in {item.where}; "
                f"give an .npz with an array for each of {', '.join(self.network.inputs)}, or for a state use --zeros"
            )
        image = images.get(self.main)
        return Sample(item, data, None if image is None else (image.shape[0], image.shape[1]))

    def _from_image(self, name: str, image: np.ndarray, item: Item) -> np.ndarray:
        steps = self.preprocessing(name)
        if image.shape[2] != steps.shape[0]:
            raise InputError(f"{item.where} has {image.shape[2]} channels, but {name} takes {steps.shape[0]}")
        cropped_hard = steps.fit == "crop" and not steps.resize and min(image.shape[:2]) > 2 * max(steps.shape[1:])
        if cropped_hard and name not in self._warned:
            self._warned.add(name)
            log.warning(
                "only the central %s of %s (%s) is seen; to see all of it, add --fit stretch",
                *(shape_text(steps.shape[1:]), item.where, shape_text(image.shape[:2])),
            )
        return steps.apply(image)


def _read(item: Item, channels: int) -> np.ndarray:
    try:
        return read_image(item.image, channels)
    except InputError as error:
        raise error if item.where == str(item.image) else InputError(f"{item.where}: {error}") from None


def _shapes_of(sample: Sample) -> list[tuple[int, ...]]:
    return [sample.data[name].shape for name in sorted(sample.data)]


def _describe(steps: Preprocessing) -> str:
    mean, std = (",".join(f"{value:g}" for value in values) for values in (steps.mean, steps.std))
    resize = f" --resize {steps.resize}" if steps.resize else ""
    return f"--fit {steps.fit}{resize} --channel-order {steps.channel_order} --mean {mean} --std {std}"
