"""Handing a mean and std from one source to another, and noticing where two differ."""

import logging

import numpy as np

from iterators.images.augment import ImageOptions
from iterators.images.preprocessing import Preprocessing
from iterators.source import Source
from mxbase.components import Component

_KEYS = ("mean", "std", "scale", "mean_img", *(f"{name}_{channel}" for name in ("mean", "std") for channel in "rgba"))
_Normalisation = tuple[tuple[float, ...], tuple[float, ...]]
log = logging.getLogger("mxtrain")


def normalised_as(section: Component, steps: Preprocessing | None) -> Component:
    """The section with the mean and std of `steps` in place of its own, if it has one of each for its images."""
    options = section.options
    if steps is None or steps.mean_image or not hasattr(options, "mean"):
        return section
    # Folding `scale` into std rounds differently in MXNet, so options that already say the same stay as they are.
    if isinstance(options, ImageOptions) and options.normalisation(len(steps.mean), section.type) == (
        steps.mean,
        steps.std,
    ):
        return section
    return Component(
        section.type, options.model_copy(update=_defaults(options) | {"mean": steps.mean, "std": steps.std})
    )


def normalised_by_default(section: Component, steps: Preprocessing | None) -> Component:
    """`normalised_as` for records and arrays that state no normalisation. A folder inherits one by itself."""
    options = section.options
    unstated = isinstance(options, ImageOptions) and not options.changed(tuple(_defaults(options)))
    return normalised_as(section, steps) if unstated else section


def warn_if_unlike(train: Source, val: Source) -> None:
    """A model that is scored on inputs of another scale looks far worse than it is."""
    for name, ours in train.normalisation.items():
        if (theirs := val.normalisation.get(name)) and not all(map(_alike, ours, theirs)):
            log.warning(
                "data.train and data.val normalise %s differently (%s against %s), so the validation figures will be "
                "wrong; give both the same mean and std",
                *(name, _describe(ours), _describe(theirs)),
            )


def _defaults(options: ImageOptions) -> dict[str, object]:
    return {key: field.default for key, field in type(options).model_fields.items() if key in _KEYS}


def _alike(ours: tuple[float, ...], theirs: tuple[float, ...]) -> bool:
    return (len(ours) == len(theirs) or 1 in (len(ours), len(theirs))) and np.allclose(ours, theirs, rtol=1e-3, atol=0)


def _describe(normalisation: _Normalisation) -> str:
    mean, std = (
        ",".join(f"{value:g}" for value in values[:4]) + (",..." if values[4:] else "") for values in normalisation
    )
    return f"mean {mean} and std {std}"
