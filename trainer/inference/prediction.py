"""A network's answer for each input: its top classes, a mask, or plain values."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from iterators.classes import read_class_names
from mxbase.errors import InputError
from mxbase.files import user_path
from mxbase.text_table import shape_text
from trainer.inference.batcher import Batcher, InferenceOptions, Sample
from trainer.inference.inputs import Input
from trainer.inference.model import SavedModel

ClassNames = str | Path | Sequence[str] | None
log = logging.getLogger("mxtrain")


@dataclass(frozen=True)
class Prediction:
    """One input's answer. A classifier fills `classes`, `names` and `scores`, best first."""

    id: str
    classes: tuple[int, ...] = ()
    names: tuple[str, ...] = ()  # the class numbers as text, where no names are known
    scores: tuple[float, ...] = ()
    mask: np.ndarray | None = None  # each pixel's class
    values: np.ndarray | None = None  # a regression's output, or any output with `raw`


def predict(
    checkpoint: str | Path,
    inputs: Input | Sequence[Input],
    *,
    top_k: int = 5,
    class_names: ClassNames = None,
    output: str | None = None,
    raw: bool = False,
    **options: Any,
) -> Iterator[Prediction]:
    """Exactly one prediction for each input, in order, computed as they are asked for."""
    if top_k < 1:
        raise InputError(f"--top-k {top_k}: give a number from 1 up")
    settings = InferenceOptions(**options)
    network = settings.network(checkpoint, output or (), final=not output, flag="--output")
    batcher, name = Batcher(network, settings), main_output(network)
    names = names_of_classes(class_names, network)
    meaning = "values" if raw else network.meanings[name]
    class_axis = next((head.class_axis for head in network.trained.heads if head.output == name), 1)

    def answers() -> Iterator[Prediction]:
        for number, (samples, outputs) in enumerate(batcher.outputs(inputs)):
            values = outputs[name]
            if not (finite := np.isfinite(values).reshape(len(values), -1).all(axis=1)).all():
                raise InputError(
                    f"{samples[int(finite.argmin())].item.where}: {name} is not finite; check that input, "
                    "and the weights with `mxtrain inspect`"
                )
            if meaning == "values" or (meaning == "scores" and values[0].size == 1):
                yield from (Prediction(each.item.id, values=row) for each, row in zip(samples, values, strict=True))
                continue
            scores = np.moveaxis(values, class_axis, 1) if values.ndim > 1 else values[:, None]
            if scores[0].size == scores.shape[1]:
                if meaning == "scores" and not number:
                    log.info("%s is not a softmax, so one is applied; --raw prints its own values", name)
                if class_names and len(names) != scores.shape[1]:
                    raise InputError(
                        f"--class-names has {len(names):,} names, but {name} has {scores.shape[1]:,} classes"
                    )
                scores = scores.reshape(len(scores), -1)
                yield from _top_classes(samples, softmax(scores) if meaning == "scores" else scores, top_k, names)
            elif scores.ndim == 4:
                threshold = 0.0 if meaning == "scores" else 0.5
                yield from (_mask(each, row, threshold, batcher) for each, row in zip(samples, scores, strict=True))
            else:
                raise InputError(f"{name} is {shape_text(values.shape[1:])}: neither classes nor a mask; use --raw")

    return answers()


def main_output(network: SavedModel) -> str:
    """The first output that holds probabilities, else the first."""
    name = next((name for name in network.outputs if network.meanings[name] == "probabilities"), network.outputs[0])
    if others := [other for other in network.outputs if other != name]:
        log.info("using %s; --output picks another: %s", name, ", ".join(others))
    return name


def names_of_classes(given: ClassNames, network: SavedModel) -> Sequence[str]:
    """The user's names, from a file or as they are, else the run's."""
    if given is None:
        return network.info.class_names
    names = read_class_names(user_path(given)) if isinstance(given, str | Path) else given
    if not names:
        raise InputError(f"--class-names {given} holds no names; write one a line, in the order of the classes")
    return names


def softmax(scores: np.ndarray) -> np.ndarray:
    powers = np.exp(scores - scores.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


def _top_classes(samples: list[Sample], scores: np.ndarray, top_k: int, names: Sequence[str]) -> Iterator[Prediction]:
    named = len(names) == scores.shape[1]  # a run's names may be those of another of its heads
    for sample, row in zip(samples, scores, strict=True):
        best = np.argsort(-row, kind="stable")[:top_k].tolist()
        labels = tuple(names[number] if named else str(number) for number in best)
        yield Prediction(sample.item.id, tuple(best), labels, tuple(row[best].tolist()))


def _mask(sample: Sample, scores: np.ndarray, threshold: float, batcher: Batcher) -> Prediction:
    classes = scores.argmax(axis=0) if len(scores) > 1 else scores[0] > threshold
    mask = classes.astype(np.uint8 if len(scores) <= 256 else np.uint16)
    if sample.image_size:
        steps = batcher.preprocessing(batcher.main)
        size = steps.shape[1:] if steps.fit == "crop" else sample.image_size
        mask = cv2.resize(mask[:, ::-1] if steps.mirror else mask, size[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    return Prediction(sample.item.id, mask=mask)
