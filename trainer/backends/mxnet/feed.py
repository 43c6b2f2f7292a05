"""An epoch's batches as `Module.fit` takes them."""

import itertools
import time
from collections.abc import Callable, Iterator

from iterators.source import Batch


class FitBatch:
    """A batch, and the seed of its step if the network draws random numbers."""

    label = None  # `fit` reads it for metrics of its own, and there are none

    def __init__(self, batch: Batch, seed: int | None) -> None:
        self.batch, self.seed = batch, seed


class Feed:
    """As much of a DataIter as `fit` uses once the module is bound. It counts the time spent waiting for batches."""

    provide_data = provide_label = None

    def __init__(self, batches: Iterator[Batch], seeded: Callable[[int, Batch], FitBatch], start: int) -> None:
        self.seconds = 0.0
        self._batches = map(seeded, itertools.count(start), batches)
        self.upcoming: FitBatch | None = None

    def look_ahead(self) -> None:
        """Fetch the next batch now, while the engine is busy."""
        if self.upcoming is None:
            asked = time.perf_counter()
            self.upcoming = next(self._batches, None)
            self.seconds += time.perf_counter() - asked

    def __iter__(self) -> Iterator[FitBatch]:
        self.look_ahead()
        while self.upcoming is not None:
            current, self.upcoming = self.upcoming, None
            yield current
            self.look_ahead()

    def reset(self) -> None:
        """Each epoch gets a feed of its own, since a reset iterator does not repeat a fresh one's order."""
