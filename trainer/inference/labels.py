"""The truth that comes with an input (numbers, a class folder, a mask or arrays) as the labels that metrics take."""

import functools
import logging
import math
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from iterators.arrays.npz import read_arrays
from iterators.classes import find_classes_file, match_classes, read_class_names
from iterators.images.masks import read_mask
from mxbase.errors import InputError, did_you_mean
from symbols.graph import Head, Shape, Trait
from trainer.inference.batcher import Batcher
from trainer.inference.inputs import Item, read_items
from trainer.inference.preparing import Sample


class Labeller:
    """Classes are numbered as the network's `names` are, wherever the data has names of its own."""

    def __init__(self, batcher: Batcher, sources: list[Any], names: Sequence[str], ignore_label: int | None) -> None:
        self._batcher, self._names, self._ignored = batcher, names, ignore_label
        self._classes = {_normal(name): number for number, name in enumerate(names)}
        self._folders = [source for source in sources if isinstance(source, Path) and source.is_dir()]
        self._tables: dict[Path, tuple[Sequence[str], np.ndarray] | None] = {}
        network = batcher.network
        self._shapes = {name: shape for name, shape in network.sample_shapes(None).items() if name in network.labels}
        classifiers = [head for head in network.trained.heads if head.label and head.has(Trait.CLASSIFIER)]
        self._class_label = classifiers[0].label if classifiers else None
        self._count = network.info.num_classes

    def aim_at(self, head: Head, output_shape: Shape, void: int | None) -> None:
        """Say which head the labels are mainly for."""
        if head.has(Trait.CLASSIFIER):
            self._class_label, self._count = head.label, output_shape[head.class_axis] if output_shape[1:] else None
        self._ignored = void if self._ignored is None else self._ignored

    def own_names(self, item: Item) -> Sequence[str]:
        """What the data calls the classes of a network that has no names for them."""
        if isinstance(item.label, str):
            return [] if all(map(str.isdecimal, self._folder_numbers)) else list(self._folder_numbers)
        return _names_with(item.source) if item.source else ()

    def labels(self, samples: list[Sample], wanted: Sequence[str], output_shape: Shape = ()) -> dict[str, np.ndarray]:
        """An array for each of the `wanted` labels, with a row for each sample. A mask takes the output's size."""
        rows = [self._labels_of(sample, wanted, output_shape) for sample in samples] if wanted else []
        for sample, row in zip(samples, rows, strict=False):
            if any(np.shape(row[name]) != np.shape(rows[0][name]) for name in wanted):
                raise InputError(f"{sample.item.where} has another number of labels than {samples[0].item.where}")
        return {name: self._shaped(name, np.array([row[name] for row in rows], np.float32)) for name in wanted}

    def _shaped(self, name: str, labels: np.ndarray) -> np.ndarray:
        shape = self._shapes.get(name, ())
        return labels.reshape(len(labels), *shape) if labels[0].size == math.prod(shape) else labels

    def _labels_of(self, sample: Sample, wanted: Sequence[str], output_shape: Shape) -> Mapping[str, Any]:
        item = sample.item
        label, where = item.label, item.where
        if label is None:
            raise InputError(
                f"{where} has no label; evaluate takes a .lst, a .rec, a folder with a subfolder for each class, "
                "or an .npz with an array `label`"
            )
        if isinstance(label, dict) and not len(wanted) == len(label) == 1:
            if absent := [name for name in wanted if name not in label]:
                raise InputError(f"{where} has no array {absent[0]!r}; save one for each of {', '.join(wanted)}")
        elif len(wanted) > 1:
            raise InputError(f"{where} has one label, but the network has {', '.join(wanted)}; use an .npz")
        elif isinstance(label, str):
            return {wanted[0]: self._class_of(label, where)}
        elif isinstance(label, Path):
            label = {wanted[0]: self._mask(sample, output_shape)}
        else:
            label = {wanted[0]: next(iter(label.values())) if isinstance(label, dict) else label}
        holds_classes = self._class_label or (wanted[0] if np.size(label[wanted[0]]) == 1 and self._names else None)
        return {name: self._renumbered(label[name], item) if name == holds_classes else label[name] for name in wanted}

    def _renumbered(self, label: Any, item: Item) -> Any:
        if item.source is None or not self._names:
            return label
        if item.source not in self._tables:
            theirs = _names_with(item.source)
            table = match_classes(theirs, self._names, item.source)
            self._tables[item.source] = None if (table == np.arange(len(table))).all() else (theirs, table)
        if (known := self._tables[item.source]) is None:
            return label
        (theirs, table), values = known, np.array(label, np.float32)
        counted = values != self._ignored
        if (unnamed := ~np.isin(values[counted], np.arange(len(table)))).any():
            raise InputError(
                f"{item.where} has the label {values[counted][unnamed][0]:g}, but only {len(table):,} classes are "
                f"named with {item.source}; name each one, in the order of the labels"
            )
        numbers = values[counted].astype(np.intp)
        if unknown := [theirs[number] for number in numbers[table[numbers] < 0][:1]]:
            hint = did_you_mean(unknown[0], self._names) or "; leave it out, or list the network's with --class-names"
            raise InputError(f"{item.where} is of the class {unknown[0]!r}, which the network does not have{hint}")
        values[counted] = table[numbers]
        return values

    def _class_of(self, folder: str, where: str) -> int:
        classes, folder = self._classes or self._folder_numbers, _normal(folder)
        for name in (folder, folder.partition("/")[0]):
            if name in classes:
                return classes[name]
        hint = did_you_mean(folder, classes) or "; list the network's classes with --class-names"
        raise InputError(f"{where} lies in {folder!r}, which is not the name of a class{hint}")

    @functools.cached_property
    def _folder_numbers(self) -> dict[str, int]:
        names = sorted({_normal(item.label) for item in read_items(self._folders, None, iter) if item.label})
        if len(names) != self._count:  # a class may have folders of its own
            names = sorted({name.partition("/")[0] for name in names})
        if all(name.isdecimal() for name in names):
            return {name: int(name) for name in names}
        if self._count not in (None, len(names)):
            raise InputError(
                f"there are {len(names)} class folders for {self._count} classes; list all with --class-names"
            )
        logging.getLogger("mxtrain").info(
            "numbering the classes in the sorted order of their folders, from %s", names[0]
        )
        return {name: number for number, name in enumerate(names)}

    def _mask(self, sample: Sample, output_shape: Shape) -> np.ndarray:
        """The mask, scaled and cropped as its image was."""
        path, where = sample.item.label, sample.item.where
        mask = read_mask(path, {})
        if len(output_shape) not in (0, 4):
            raise InputError(f"{where} names a mask, but the network's output has no pixels to compare it with")
        if mask.shape != sample.image_size:
            raise InputError(
                f"{where}: {path} is {mask.shape}, but its image is {sample.image_size}; give both one size"
            )
        steps = replace(
            self._batcher.preprocessing(self._batcher.main),
            mean=(0.0,),
            std=(1.0,),
            mean_image=(),
            inter_method=cv2.INTER_NEAREST_EXACT,
            channels_last=False,
        )
        mask = steps.apply(mask)[0]
        return cv2.resize(mask, (output_shape or mask.shape)[::-1][:2], interpolation=cv2.INTER_NEAREST_EXACT)


def _names_with(source: Path) -> Sequence[str]:
    """What a list, record file or `.npz` calls its classes."""
    if source.suffix.lower() == ".npz":
        names = read_arrays(source, (), optional=["class_names"]).get("class_names", np.array([]))
        return [str(name) for name in names.astype(str).flat]
    return read_class_names(file) if (file := find_classes_file(source)) else ()


def _normal(name: str) -> str:
    return unicodedata.normalize("NFC", name)
