"""Samples from a `.npy` batch, which is fed as it is, or from an `.npz` of named arrays, as training reads those."""

import logging
import tokenize
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from iterators.arrays.npz import read_arrays
from iterators.arrays.source import ArrayOptions, as_input
from iterators.images.preprocessing import Normaliser
from mxbase.errors import InputError
from mxbase.text_table import shape_text
from trainer.inference.inputs import Item
from trainer.inference.model import SavedModel
from trainer.inference.run_notes import main_input, read_run_config


def read_array_items(source: Path | np.ndarray, network: SavedModel) -> Iterator[Item]:
    if isinstance(source, Path) and source.suffix.lower() == ".npz":
        return _from_npz(source, network)
    return _from_batch(source, network)


def _from_batch(source: Path | np.ndarray, network: SavedModel) -> Iterator[Item]:
    where, batch = ("the array", source) if isinstance(source, np.ndarray) else (str(source), _map_npy(source))
    name = main_input(network.inputs, network.info)
    _check_rows(where, {name: batch})
    if batch.shape == network.info.inputs.get(name):
        raise InputError(f"{where} is one sample of {shape_text(batch.shape)}; add a batch axis, as in array[None]")
    if batch.dtype == np.uint8 and name in network.info.preprocessing:
        logging.getLogger("mxtrain").warning("%s is fed as it is, without the run's mean and std", where)
    for row, values in enumerate(batch):
        yield Item(str(row), f"{where}, row {row}", arrays={name: values})


def _map_npy(path: Path) -> np.ndarray:
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except (ValueError, OverflowError, SyntaxError, tokenize.TokenError) as error:
        raise InputError(f"{path} is not a whole .npy file of numbers ({error}); save it with numpy.save") from None


def _from_npz(path: Path, network: SavedModel) -> Iterator[Item]:
    own = _array_options(network)
    main = main_input(network.inputs, network.info)
    # Each variable takes the array of its own name, else the one that the run read, else the usual one.
    keys = {name: [name, own.inputs.get(name, name), "data" if name == main else name] for name in network.inputs}
    labels = dict.fromkeys([*network.trained.labels, *network.info.labels]) or {"label": None}
    keys |= {name: [name, own.labels.get(name, name), "label" if len(labels) == 1 else name] for name in labels}
    stored = read_arrays(path, (), optional=[key for candidates in keys.values() for key in candidates])
    found = {name: stored[key] for name, candidates in keys.items() for key in reversed(candidates) if key in stored}
    if main not in found:
        raise InputError(f"{path} has no array {main!r}; save one for each input: {', '.join(network.inputs)}")
    _check_rows(str(path), found)
    inputs = {name: as_input(found[name]) for name in network.inputs if name in found}
    images = {name for name, array in inputs.items() if _holds_images(name, array, network)}
    # As in training, the run's mean and std are for its uint8 inputs, or else for the first.
    normalised = [name for name in inputs if inputs[name].dtype == np.uint8] or [next(iter(own.inputs))]
    for name in inputs.keys() & set(normalised) - images - set(network.info.preprocessing):
        shape = inputs[name].shape[1:]
        inputs[name] = Normaliser(*own.normalisation(shape[0] if shape else 1, path), shape)(inputs[name])
    for row in range(len(found[main])):
        yield Item(
            str(row),
            f"{path}, row {row}",
            pixels={name: inputs[name][row].transpose(1, 2, 0) for name in images},
            arrays={name: array[row] for name, array in inputs.items() if name not in images},
            label={name: found[name][row] for name in labels if name in found} or None,
        )


def _array_options(network: SavedModel) -> ArrayOptions:
    """The run's own options if it read arrays, else the defaults."""
    if network.checkpoint.run and (network.checkpoint.run / "config.yaml").is_file():
        data = read_run_config(network.checkpoint).data
        if isinstance(options := (data.val or data.train).options, ArrayOptions):
            return options
    return ArrayOptions.model_validate({"path": "."})


def _holds_images(name: str, array: np.ndarray, network: SavedModel) -> bool:
    known_otherwise = name in network.info.inputs and name not in network.info.preprocessing
    return array.dtype == np.uint8 and array.ndim == 4 and array.shape[1] in (1, 3, 4) and not known_otherwise


def _check_rows(where: str, arrays: dict[str, np.ndarray]) -> None:
    for name, array in arrays.items():
        if array.dtype.kind not in "buif" or not array.ndim or not array.size:
            raise InputError(
                f"{where}: {name} is {array.dtype} of shape {array.shape}; it needs a row of numbers a sample"
            )
    if len({len(array) for array in arrays.values()}) > 1:
        lengths = ", ".join(f"{name} has {len(array):,}" for name, array in arrays.items())
        raise InputError(f"{where}: every array needs one row a sample, but {lengths}")
