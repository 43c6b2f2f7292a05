"""Starting from a checkpoint: which of its weights are loaded, and which stay still or learn more slowly."""

import logging
from collections.abc import Mapping, Sequence

import numpy as np

from mxbase.errors import InputError, match_globs
from mxbase.text_table import listing
from trainer.checkpoints.locate import Checkpoint
from trainer.checkpoints.params import read_params_tensors
from trainer.checkpoints.state import verify_params
from trainer.config.finetune import FinetuneOptions

log = logging.getLogger("mxtrain")


def pretrained_weights(
    options: FinetuneOptions, checkpoint: Checkpoint, shapes: Mapping[str, tuple[int, ...]], new_head: Sequence[str]
) -> dict[str, np.ndarray]:
    """The checkpoint's values for the parameters in `shapes`. Only the new head and what is asked for go without."""
    path = checkpoint.require_weights()
    verify_params(path)
    stored = {tensor.name: tensor for tensor in read_params_tensors(path)}
    fresh = {*new_head, *match_globs(options.reinitialize, list(shapes), "finetune.reinitialize")}
    wanted = [name for name in shapes if name not in fresh]
    faults = [
        f"{name} is {stored[name].shape} there and {shapes[name]} here" if name in stored else f"{name} is missing"
        for name in wanted
        if name not in stored or tuple(stored[name].shape) != shapes[name]
    ]
    if faults:
        raise InputError(
            f"{path} does not fit the model: {listing(faults)}. To start these afresh, name them in "
            "finetune.reinitialize; to replace the classifier, set finetune.cut"
        )
    log.info(f"Fine-tuning from {path}")
    log.info(f"  loaded {len(wanted)}: {listing(wanted)}")
    dropped = [name for name in stored if name not in wanted]
    log.info(f"  dropped {len(dropped)}: {listing(dropped)}")
    log.info(f"  newly initialised {len(fresh)}: {listing([name for name in shapes if name in fresh])}")
    return {name: np.array(stored[name].values(), np.float32) for name in wanted}


def frozen_names(options: FinetuneOptions, parameters: Sequence[str], new_head: Sequence[str]) -> list[str]:
    """The parameters that `freeze` names. The new head always learns, so `freeze: "*"` trains it alone."""
    frozen: set[str] = set()
    for glob in options.freeze:
        matches = set(match_globs([glob.removeprefix("!")], parameters, "finetune.freeze"))
        frozen = frozen - matches if glob.startswith("!") else frozen | matches
    names = [name for name in parameters if name in frozen and name not in new_head]
    if len(names) == len(parameters):
        raise InputError("finetune.freeze leaves nothing to train; freeze less, or set finetune.cut for a new head")
    log.info(f"  frozen {len(names)}: {listing(names)}")
    return names


def rate_scales(options: FinetuneOptions, parameters: Sequence[str]) -> dict[str, float]:
    """The factor on the learning rate of each parameter that `lr_scale` names."""
    scales = options.lr_scale.items()
    return {name: scale for glob, scale in scales for name in match_globs([glob], parameters, "finetune.lr_scale")}
