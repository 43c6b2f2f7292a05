"""The truth that comes with an input (numbers, a class folder, a mask or arrays) as the labels that metrics take."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from iterators.images.masks import read_mask
from mxbase.errors import InputError, did_you_mean
from symbols.graph import Head
from trainer.inference.batcher import Batcher, Sample
from trainer.inference.inputs import read_items


class Labeller:
    def __init__(self, batcher: Batcher, sources: list[Any], heads: Sequence[Head], names: Sequence[str]) -> None:
        self._batcher = batcher
        self._head = next((head for head in heads if head.label), heads[0])
        self._classes = {name: number for number, name in enumerate(names)}
        self._folders = [source for source in sources if isinstance(source, Path) and source.is_dir()]

    def labels(
        self, samples: list[Sample], wanted: Collection[str], outputs: Mapping[str, np.ndarray]
    ) -> dict[str, np.ndarray]:
        """An array for each of the `wanted` labels, with a row for each sample."""
        rows = [self._labels_of(sample, wanted, outputs[self._head.output].shape) for sample in samples]
        for sample, row in zip(samples, rows, strict=True):
            if any(np.shape(row[name]) != np.shape(rows[0][name]) for name in wanted):
                raise InputError(f"{sample.item.where} has another number of labels than {samples[0].item.where}")
        return {name: np.array([row[name] for row in rows], np.float32) for name in wanted}

    @staticmethod
    def places(samples: list[Sample]) -> np.ndarray:
        """What a metric calls each sample when its label is wrong."""
        return np.array([sample.item.where for sample in samples])

    def _labels_of(self, sample: Sample, wanted: Collection[str], output_shape: tuple[int, ...]) -> Mapping[str, Any]:
        label, where = sample.item.label, sample.item.where
        if label is None:
            raise InputError(
                f"{where} has no label; evaluate takes a .lst, a .rec, a folder with a subfolder for each class, "
                "or an .npz with an array `label`"
            )
        if isinstance(label, dict):
            if len(wanted) == len(label) == 1:
                return dict(zip(wanted, label.values(), strict=True))
            if absent := sorted(set(wanted) - set(label)):
                raise InputError(
                    f"{where} has no array {absent[0]!r}; save one for each of {', '.join(sorted(wanted))}"
                )
            return label
        if len(wanted) > 1:
            raise InputError(f"{where} has one label, but the network has {', '.join(sorted(wanted))}; use an .npz")
        if isinstance(label, Path):
            return dict.fromkeys(wanted, self._mask(sample, output_shape))
        return dict.fromkeys(
            wanted, (self._class_of(label, where, output_shape[1]),) if isinstance(label, str) else label
        )

    def _class_of(self, folder: str, where: str, count: int) -> int:
        self._classes = self._classes or self._number_folders(count)
        for name in (folder, folder.partition("/")[0]):
            if name in self._classes:
                return self._classes[name]
        hint = did_you_mean(folder, self._classes) or "; list the network's classes with --class-names"
        raise InputError(f"{where} lies in {folder!r}, which is not the name of a class{hint}")

    def _number_folders(self, count: int) -> dict[str, int]:
        names = sorted({item.label for item in read_items(self._folders, None, iter) if item.label})
        if all(name.isdecimal() for name in names):
            return {name: int(name) for name in names}
        if len(names) != count:
            raise InputError(f"there are {len(names)} class folders for {count} classes; list all with --class-names")
        logging.getLogger("mxtrain").info(
            "numbering the classes in the sorted order of their folders, from %s", names[0]
        )
        return {name: number for number, name in enumerate(names)}

    def _mask(self, sample: Sample, output_shape: tuple[int, ...]) -> np.ndarray:
        """The mask, scaled and cropped as its image was, at the size of the output."""
        path, where = sample.item.label, sample.item.where
        mask = read_mask(path, {})
        if len(output_shape) != 4:
            raise InputError(f"{where} names a mask, but {self._head.output} has no pixels to compare it with")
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
        )
        return cv2.resize(steps.apply(mask)[0], output_shape[:1:-1], interpolation=cv2.INTER_NEAREST_EXACT)
