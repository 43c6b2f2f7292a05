"""Which samples are held out, and which an epoch shows when classes are balanced."""

from dataclasses import dataclass

import numpy as np

from mxbase.errors import InputError


@dataclass(frozen=True)
class Split:
    """`data.val_split`: the share of each class that is held out for validation."""

    share: float
    seed: int

    def held_out(self, classes: np.ndarray, keys: np.ndarray, where: object) -> np.ndarray:
        """Whether each sample is held out. A class of two or more has a sample on either side.

        Samples are ranked by a hash of their `keys`, since NumPy's generators may change between its versions.
        """
        salt = _scrambled(np.array([self.seed % 2**64], np.uint64))
        order = np.lexsort((_scrambled(keys.astype(np.uint64) + salt), classes))
        _, firsts, sizes = np.unique(classes[order], return_index=True, return_counts=True)
        counts = np.minimum(np.maximum(np.floor(sizes * self.share + 0.5), 1), sizes - 1)
        held = np.empty(len(order), bool)
        held[order] = np.arange(len(order)) < np.repeat(firsts + counts, sizes)
        if not held.any():
            raise InputError(
                f"{where}: no class has a second sample to hold out; add samples, or remove data.val_split"
            )
        return held

    def rows(self, labels: np.ndarray, training: bool, where: object) -> np.ndarray:
        """The rows of one side. Labels that are not one class a sample, or hardly ever repeat, count as one class."""
        are_classes = labels.ndim == 1 and (labels % 1 == 0).all() and 2 * len(np.unique(labels)) <= len(labels)
        classes = labels if are_classes else np.zeros(len(labels))
        return np.flatnonzero(self.held_out(classes, np.arange(len(labels)), where) != training)


def balanced_order(classes: np.ndarray, balance: float, seed: int, epoch: int) -> np.ndarray:
    """An epoch of the usual length, in which a class's share goes with its size to the power of 1 - `balance`.

    Each class goes round its own samples from epoch to epoch, so none comes again before all the others have.
    """
    members = np.lexsort((np.random.default_rng([seed, 0]).random(len(classes)), classes))
    _, firsts, sizes = np.unique(classes[members], return_index=True, return_counts=True)
    weights = np.cumsum(sizes ** (1.0 - balance))
    quotas = np.diff(np.round(weights / weights[-1] * len(classes)).astype(np.int64), prepend=0)
    turns = np.arange(len(classes)) + np.repeat(epoch * quotas - np.cumsum(quotas), quotas)
    shown = members[np.repeat(firsts, quotas) + turns % np.repeat(sizes, quotas)]
    return np.random.default_rng([seed, epoch]).permutation(shown)


def _scrambled(numbers: np.ndarray) -> np.ndarray:
    """The finaliser of SplitMix64 (Steele, Lea and Flood, 2014)."""
    numbers = (numbers ^ numbers >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    numbers = (numbers ^ numbers >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return numbers ^ numbers >> np.uint64(31)
