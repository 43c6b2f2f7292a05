"""What the workers of a run do together. A lone process is a team of one."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
from pydantic import Field

from mxbase.options import Options


class CompressionOptions(Options):
    """The config section `gradient_compression`."""

    type: Literal["2bit"] = Field("2bit", description="MXNet's one kind of compression.")
    threshold: float = Field(0.5, gt=0, description="A batch's summed gradient is sent as 0, or plus or minus this.")


class Team:
    """One worker alone. Every worker must call the methods of a team in the same order."""

    rank, workers = 0, 1
    exchange = ""  # how gradients are summed, for people to read
    asynchronous = False  # servers apply each worker's gradients as they arrive
    compression: CompressionOptions | None = None

    @property
    def leads(self) -> bool:
        """Whether this is the worker that writes."""
        return self.rank == 0

    @property
    def in_lockstep(self) -> bool:
        """Whether other workers wait for this one at each update."""
        return self.workers > 1 and not self.asynchronous

    def gather(self, values: np.ndarray) -> np.ndarray:
        """Every worker's vector of floats, exactly, as a row each."""
        return values[None]

    def sum(self, values: np.ndarray) -> np.ndarray:
        """The sum of every worker's float64 vector."""
        return np.asarray(self.gather(values).sum(axis=0))

    def sum_each(self, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Each named array summed over the workers, in float64."""
        if not arrays:
            return {}
        names = sorted(arrays)
        total = self.sum(np.concatenate([np.ravel(arrays[name]) for name in names], dtype=np.float64))
        parts = dict(zip(names, np.split(total, np.cumsum([arrays[name].size for name in names])), strict=False))
        return {name: parts[name].reshape(array.shape) for name, array in arrays.items()}

    def any(self, *flags: bool) -> list[bool]:
        """For each flag, whether any worker raised it."""
        return list(self.sum(np.array(flags, np.float64)) > 0)

    def barrier(self) -> None:
        """Wait until every worker has come here."""
        self.sum(np.zeros(1))

    def share(self, text: str, sender: int = 0) -> str:
        """One worker's text."""
        codes = [ord(character) for character in text] if self.rank == sender else []
        length = int(self.sum(np.array([len(codes)], np.float64))[0])
        return "".join(chr(int(code)) for code in self.sum(np.resize(np.array(codes, np.float64), length)))
