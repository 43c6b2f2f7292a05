"""What a run folder remembers about its data, for the commands that come after training."""

import json
import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any

from iterators.images.preprocessing import Preprocessing
from iterators.source import DataInfo, Shape
from mxbase.errors import InputError, did_you_mean
from mxbase.files import read_text
from mxbase.text_table import shape_text
from trainer.checkpoints.locate import Checkpoint
from trainer.checkpoints.preprocessing_eras import described_then, era_of, sources_then
from trainer.checkpoints.run_folder import RunFolder
from trainer.checkpoints.state import check_format_version

MAX_RUN_BYTES = 2**28
MAX_SAMPLE_VALUES = 2**29
Shapes = Sequence[int] | Mapping[str, Sequence[int]] | None  # the first input's, or several by name


def read_data_info(checkpoint: Checkpoint) -> DataInfo:
    """The data that a checkpoint was trained on. For a checkpoint from elsewhere, an empty description."""
    if checkpoint.run is None:
        return DataInfo({}, {}, 0)
    path = checkpoint.run / "run.json"
    try:
        notes = json.loads(read_text(path, MAX_RUN_BYTES))
        check_format_version(notes["format_version"], path)
        if era := era_of(notes, checkpoint):
            logging.getLogger("mxtrain").info("this epoch keeps the preprocessing that a later resume changed")
        data = _with_tuples(described_then(notes["data"], era) if era else notes["data"])
        data["preprocessing"] = {name: Preprocessing(**each) for name, each in data["preprocessing"].items()}
        return DataInfo(**data)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is damaged ({error}); restore it, or move it away and use flags") from None


def read_run_config(checkpoint: Checkpoint) -> Any:
    """The config of a checkpoint's run, with the sources' options that it was trained with."""
    from trainer.config.loader import load_config, revalidated  # slow to import, and most commands do without it

    assert checkpoint.run
    loaded = load_config((checkpoint.run / "config.yaml").absolute())
    if era := era_of({"earlier": RunFolder(checkpoint.run).fact("earlier") or ()}, checkpoint):
        data = loaded.document.values["data"]
        data.update(sources_then(data, era))
        loaded = revalidated(loaded)
    return loaded.config


def input_shapes(inputs: Sequence[str], given: Shapes, info: DataInfo) -> dict[str, Shape]:
    """The sample shapes that are known for `inputs`: the user's, else the run's."""
    shapes = {name: info.inputs[name] for name in inputs if name in info.inputs}
    shapes |= {name: each.input_shape for name, each in info.preprocessing.items() if name in inputs}
    for name, shape in (given if isinstance(given, Mapping) else {"": given} if given else {}).items():
        name = name or main_input(inputs, info)
        if name not in inputs:
            hint = did_you_mean(name, inputs) or f"; it has {', '.join(inputs)}"
            raise InputError(f"--shape: the network has no input {name}{hint}")
        if min(shape, default=1) < 1 or math.prod(shape) > MAX_SAMPLE_VALUES:
            raise InputError(f"--shape {shape_text(shape)}: a sample has from 1 to {MAX_SAMPLE_VALUES:,} values")
        shapes[name] = tuple(shape)
    return shapes


def main_input(inputs: Sequence[str], info: DataInfo) -> str:
    """The input that images, a `.npy` batch and a shape without a name are meant for."""
    return next((name for name in (*info.preprocessing, *info.inputs, "data", *inputs) if name in inputs), "data")


def _with_tuples(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_tuples(item) for key, item in value.items()}
    return tuple(value) if isinstance(value, list) else value
