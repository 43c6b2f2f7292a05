"""MXNet's random numbers in NumPy, so that a seed gives the same first weights on both backends.

It has 1,024 Mersenne Twisters, each of which fills one stretch of an array.
"""

import math
from collections.abc import Callable

import numpy as np

from symbols.graph import Shape

_STREAMS, _SHORTEST_STRETCH, _SEED_FACTOR = 1024, 64, 127


class _Stream:
    def __init__(self, seed: int) -> None:
        self._twister = np.random.RandomState(seed % 2**32)
        self._unused = np.empty(0, np.float32)

    def uniform(self, count: int) -> np.ndarray:
        words = self._twister.randint(2**32, size=max(count - len(self._unused), 0), dtype=np.uint32)
        values = np.concatenate([self._unused, words.astype(np.float32) / np.float32(2**32)])
        self._unused = values[count:]
        return values[:count]

    def normal(self, count: int) -> np.ndarray:
        """Marsaglia's polar method, keeping one value of each pair."""
        wanted = 2 * (math.ceil(1.4 * count) + 16)
        while True:
            drawn = self.uniform(wanted)
            x, y = 2 * drawn[::2] - 1, 2 * drawn[1::2] - 1
            squares = x * x + y * y
            kept = np.flatnonzero((squares <= 1) & (squares > 0))[:count]
            used = 2 * kept[-1] + 2 if len(kept) == count else 0
            self._unused = np.concatenate([drawn[used:], self._unused])
            if used:
                return np.asarray(y[kept] * np.sqrt(-2 * np.log(squares[kept]) / squares[kept]))
            wanted *= 2


class MxnetRandom:
    """As after `mx.random.seed(seed)`, on the CPU."""

    def __init__(self, seed: int) -> None:
        self._first_seed, self._streams = seed * _SEED_FACTOR, list[_Stream]()

    def uniform(self, shape: Shape) -> np.ndarray:
        return self._fill(shape, _Stream.uniform)

    def normal(self, shape: Shape) -> np.ndarray:
        return self._fill(shape, _Stream.normal)

    def _fill(self, shape: Shape, draw: Callable[[_Stream, int], np.ndarray]) -> np.ndarray:
        size = math.prod(shape)
        count = min(-(-size // _SHORTEST_STRETCH), _STREAMS)
        self._streams += [_Stream(self._first_seed + number) for number in range(len(self._streams), count)]
        stretch = -(-size // count)
        parts = zip(self._streams, range(0, size, stretch), strict=False)
        return np.concatenate([draw(stream, min(stretch, size - start)) for stream, start in parts]).reshape(shape)
