"""What the workers of a run do together, all through the kvstore. A lone process is a team of one."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np
from pydantic import Field

from mxbase.errors import InputError
from mxbase.options import Options
from mxcompat import private
from mxcompat.engine import mx
from trainer.backends.mxnet import service
from trainer.distributed import cluster


class CompressionOptions(Options):
    """The config section `gradient_compression`."""

    type: Literal["2bit"] = Field("2bit", description="MXNet's one kind of compression.")
    threshold: float = Field(0.5, gt=0, description="A batch's summed gradient is sent as 0, or plus or minus this.")


class Team:
    """One worker alone. Every worker must call the methods of a team in the same order."""

    rank, workers, kind = 0, 1, "local"
    kvstore: Any = None
    compression: CompressionOptions | None = None
    keys: Sequence[str] = ()  # that sums have made in the kvstore

    @property
    def leads(self) -> bool:
        """Whether this is the worker that writes."""
        return self.rank == 0

    @property
    def in_lockstep(self) -> bool:
        """Whether other workers wait for this one at each update."""
        return self.workers > 1 and self.kind != "dist_async"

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

    def share(self, text: str, sender: int = 0) -> str:
        """One worker's text."""
        codes = [ord(character) for character in text] if self.rank == sender else []
        length = int(self.sum(np.array([len(codes)], np.float64))[0])
        return "".join(chr(int(code)) for code in self.sum(np.resize(np.array(codes, np.float64), length)))


class _Workers(Team):
    """Several processes around MXNet's parameter server."""

    def __init__(self, kind: str, rank: int | None, compression: CompressionOptions | None) -> None:
        self.kvstore = service.create_kvstore(kind)
        self.kind, self.workers, self.compression = kind, self.kvstore.num_workers, compression
        self.rank = self.kvstore.rank if rank is None else rank
        self.keys: list[str] = []
        if compression:
            self.kvstore.set_gradient_compression(compression.model_dump())

    def gather(self, values: np.ndarray) -> np.ndarray:
        # Some servers round float64 to float32 unasked, so each worker spells its values out in whole numbers, in a
        # row of its own. Under compression they are bits, as only 0 and the threshold come through it unchanged.
        digits = np.unpackbits(values.view(np.uint8)) if self.compression else values.view(np.uint16)
        rows = np.zeros((self.workers, digits.size), np.float32)
        rows[self.rank] = digits * np.float32(self.compression.threshold if self.compression else 1)
        received = self._sum_on_servers(rows.ravel())
        spelt = np.packbits(received > 0) if self.compression else received.astype(np.uint16)
        return np.asarray(spelt.view(values.dtype).reshape(self.workers, -1))

    def _sum_on_servers(self, values: np.ndarray) -> np.ndarray:
        # A synchronous server replaces a key's value with each round's sum. An asynchronous one keeps adding, so
        # each sum needs a key of its own, and a barrier to know that everyone has added.
        waits = self.kind == "dist_async"
        key = f"sum {len(self.keys) if waits else len(values)}"
        if key not in self.keys:
            self.keys.append(key)
            self.kvstore.init(key, mx.nd.zeros(values.shape, dtype=values.dtype))
        array = mx.nd.array(values, dtype=values.dtype)
        self.kvstore.push(key, array)
        if waits:
            mx.nd.waitall()
            private.barrier(self.kvstore)
        self.kvstore.pull(key, array)
        return np.asarray(array.asnumpy())


def choose_kind(asked: str, devices: Sequence[Any], placement: cluster.Placement) -> str:
    """The kvstore that a config's `kvstore` means here."""
    on_gpu = devices[0].device_type == "gpu"
    if asked == "auto":
        return ("local", "device", "dist_sync", "dist_device_sync")[on_gpu + 2 * placement.distributed]
    if asked.startswith("dist") and not placement.distributed:
        raise InputError(f"{asked} needs several processes; start them with `mxtrain launch --workers N -- ...`")
    if placement.distributed and not asked.startswith("dist"):
        raise InputError(f"{asked} cannot join the workers of this job; use auto, dist_sync or dist_async")
    if asked == "nccl" and not (on_gpu and mx.runtime.Features().is_enabled("NCCL")):
        raise InputError("nccl needs GPUs and the GPU build of MXNet; on the CPU use local")
    return asked


@contextlib.contextmanager
def joined(
    kind: str, devices: int, placement: cluster.Placement, compression: CompressionOptions | None
) -> Iterator[Team]:
    """This process's team, for the length of a run."""
    if not placement.distributed:
        alone = Team()
        alone.kind, alone.kvstore = kind, mx.kv.create(kind) if devices > 1 else None
        yield alone
        return
    services = []
    if placement.starts_servers:
        variables = cluster.service_variables(placement)
        services = cluster.start_services(variables) if placement.rank == 0 else []
        os.environ.update(variables, DMLC_ROLE="worker")
    team = _Workers(kind, placement.rank, compression)
    watch = service.watch_for_dead_peers(team.kvstore)
    yield team
    # Only after a clean end: closing waits for all the other workers, and one that failed must not wait for them.
    mx.nd.waitall()
    private.barrier(team.kvstore)
    watch.set()
    private.close_kvstore(team.kvstore)
    for process in services:
        process.wait()
