"""The config section `data`, and the training and validation data that it opens."""

from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, Field

from iterators.datasets.known import DATASETS, ensure_dataset
from iterators.mixing import MixingOptions, mix
from iterators.prefetch import prefetched
from iterators.registry import SOURCES
from iterators.source import Batch, DataInfo, Source, SourceContext
from mxbase.components import Component, absolute, one_of
from mxbase.errors import did_you_mean
from mxbase.options import Options
from mxbase.usercode import is_reference

_MIXING_STREAM = 0x6D6978  # keeps its random numbers apart from those that sources draw from the same seed
SourceSection = Annotated[
    Component, one_of({name: source.options_type for name, source in SOURCES.items()}, user_code=True)
]


def _known_dataset(name: str) -> str:
    if name not in DATASETS:
        raise ValueError(f"the known data sets are {', '.join(DATASETS)}{did_you_mean(name, DATASETS)}")
    return name


class DataOptions(Options):
    """The config section `data`."""

    dataset: Annotated[str, AfterValidator(_known_dataset)] | None = Field(
        None, description="A data set that `prepare` knows; it is prepared into `root` when its files are missing."
    )
    root: Annotated[str, AfterValidator(absolute)] = Field(
        ".", validate_default=True, description="The folder that paths in `train` and `val` start from."
    )
    batch_size: int = Field(128, ge=1, le=2**20, description="Samples a batch on each worker, split over its devices.")
    num_classes: int | None = Field(None, ge=1, description="Unset, the largest training label + 1.")
    prefetch: int | None = Field(
        None,
        ge=0,
        le=64,
        description="Batches made ahead on another thread. With 0, the next one is made on the training thread while "
        "the engine computes. Unset: 2, or 0 for a network so small that a thread would slow it down.",
    )
    train: SourceSection = Field(description="The training data: a built-in type, or `file.py:Class` for a DataIter.")
    val: SourceSection | None = Field(None, description="The validation data, scored after each epoch.")


def open_source(section: Component, context: SourceContext) -> Source:
    """Open and check one of `data.train` and `data.val`."""
    if is_reference(section.type):
        from iterators.user import UserSource

        return UserSource(section.type, section.options, context)
    return SOURCES[section.type](section.options, context)


def context_for(options: DataOptions, *, training: bool, **rest: Any) -> SourceContext:
    """What a config's source is told. `rest` are the other fields of `SourceContext`."""
    return SourceContext(options.batch_size, training, Path(options.root), num_classes=options.num_classes, **rest)


@dataclass(frozen=True)
class Data:
    """A run's opened data."""

    train: Source
    val: Source | None
    mixing: MixingOptions
    prefetch: int = 2

    @property
    def info(self) -> DataInfo:
        """The training data's facts, with the number of classes that the config may have stated."""
        return replace(self.train.info, num_classes=self.train.context.num_classes or self.train.info.num_classes)

    def description(self) -> dict[str, Any]:
        """What `run.json` keeps, so that `predict` can prepare an image as validation does."""
        return asdict(replace(self.info, preprocessing=(self.val or self.train).info.preprocessing))

    def training_batches(self, epoch: int, start: int = 0) -> Generator[Batch, None, None]:
        """This worker's batches of an epoch, from batch number `start` on."""
        batches = self.train.batches(epoch, start)
        if self.mixing.cutout or self.mixing.mixup:
            batches = self._mixed(batches, epoch, start)
        return prefetched(batches, self.prefetch)

    def validation_batches(self) -> Generator[Batch, None, None]:
        """This worker's share of the validation data, the same each time."""
        return prefetched(self.val.batches(1) if self.val else iter(()), self.prefetch)

    def probe_batch(self) -> Batch:
        """The fixed samples whose intermediate outputs are watched."""
        return next(iter((self.val or self.train).batches(1)))

    def _mixed(self, batches: Iterator[Batch], epoch: int, start: int) -> Iterator[Batch]:
        context = self.train.context
        for index, batch in enumerate(batches, start):
            seeds = [context.seed, epoch, index, context.rank, _MIXING_STREAM]
            yield mix(batch, self.mixing, np.random.default_rng(seeds))


def open_data(
    options: DataOptions,
    mixing: MixingOptions,
    *,
    barrier: Callable[[], object],
    blaming: Callable[..., AbstractContextManager[None]],
    **facts: Any,
) -> Data:
    """Open a run's sources. `facts` are fields of `SourceContext`; `blaming` takes the path of a config key."""
    context = context_for(options, training=True, **facts)
    # The first worker goes ahead, so that a shared folder is prepared once.
    for turn in (True, False) if options.dataset else ():
        if options.dataset and (context.rank == 0) == turn:
            ensure_dataset(options.dataset, context.root)
        barrier()
    with blaming("data", "train"):
        train = open_source(options.train, context)
    with blaming("data", "val"):
        context = replace(context, training=False, num_classes=options.num_classes or train.info.num_classes)
        return Data(train, open_source(options.val, context) if options.val else None, mixing)
