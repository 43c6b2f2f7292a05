"""From autograd's gradients to one flat sum: over accumulated batches, and over devices while backward still runs."""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from trainer.backends.torch.flat import Layout
from trainer.backends.torch.group import Group

BUCKET_VALUES = 2**21  # 8 MB: enough to fill a link, and little to wait for once the backward pass has ended


@dataclass(frozen=True)
class _Bucket:
    names: list[str]
    span: slice


class Gradients:
    """`leaves` are the trained weights in the graph's order, and `buffer` takes their gradients."""

    def __init__(self, leaves: Mapping[str, Tensor], layout: Layout, buffer: Tensor, group: Group | None) -> None:
        self._leaves, self._buffer, self._group = dict(leaves), buffer, group
        self._inputs = tuple(leaves.values())
        self.views = layout.views(buffer)
        self.held_batches = 0
        self.summed = False  # over the group, with what was held
        self._buckets = _buckets(layout, list(leaves))
        self._arrived: dict[str, Tensor | None] = {}
        self._unsent: list[_Bucket] = []
        self._unreached: set[str] = set()
        if self.can_overlap:
            for name, leaf in leaves.items():
                leaf.register_hook(functools.partial(self._arrive, name))

    @property
    def can_overlap(self) -> bool:
        """Whether there is a sum that could start before the backward pass has ended."""
        return self._group is not None and len(self._buckets) > 1

    def compute(self, roots: Sequence[Tensor], seeds: Sequence[Tensor], summing: bool) -> None:
        """The backward pass. With `summing`, each bucket leaves as soon as it is full."""
        self._unsent = list(self._buckets) if summing else []
        self._arrived = dict.fromkeys(self._unreached)  # or a bucket would wait for them to the end
        found: Sequence[Tensor | None] = [None] * len(self._leaves)
        if roots and self._leaves:
            # What `torch.autograd.grad` calls, without the checks that import SymPy and slow a tiny step.
            found = torch.autograd.Variable._execution_engine.run_backward(
                tuple(roots), tuple(seeds), False, False, self._inputs, allow_unreachable=True, accumulate_grad=False
            )
        self._arrived = dict(zip(self._leaves, found, strict=True))
        if summing:
            self._unreached = {name for name, gradient in self._arrived.items() if gradient is None}
            self._send_full_buckets()
        else:
            self._store(list(self._leaves))
        self._arrived = {}

    def hold(self) -> None:
        """Keep this batch's for a later update."""
        if self.summed and self._group:  # the buffer has everyone's, and all that was held
            self._group.finish()
            torch.div(self._buffer, self._group.seat.size, out=self._held)
        elif self.held_batches:
            self._held.add_(self._buffer)
        else:
            self._held.copy_(self._buffer)
        self.held_batches += 1

    def reduce(self, full_batches: int) -> None:
        """Complete the sum, scaled up if it has fewer than `full_batches`."""
        if not self.summed:
            self._send(slice(None))
        if self._group:
            self._group.finish()
        if self.held_batches + 1 < full_batches:
            self._buffer.mul_(full_batches / (self.held_batches + 1))
        self.held_batches, self.summed = 0, True

    def largest(self) -> Tensor:
        """A number on the device, which is finite if they all are."""
        if self._group:
            self._group.finish()
        return torch.linalg.vector_norm(self._buffer, math.inf) if len(self._buffer) else self._buffer.sum()

    def finite(self) -> bool:
        if self._group:
            self._group.finish()
        # On the CPU a sum is many times as fast as a maximum, but it can overflow.
        return math.isfinite(self._buffer.sum().item()) or math.isfinite(self.largest().item())

    @functools.cached_property
    def _held(self) -> Tensor:
        return torch.zeros_like(self._buffer)

    def _arrive(self, name: str, gradient: Tensor) -> None:
        if self._unsent:
            self._arrived[name] = gradient
            self._send_full_buckets()

    def _send_full_buckets(self) -> None:
        while self._unsent and all(name in self._arrived for name in self._unsent[0].names):
            bucket = self._unsent.pop(0)
            self._store(bucket.names)
            self._send(bucket.span)

    def _store(self, names: Sequence[str]) -> None:
        targets, sources = [], []
        for name in names:
            view, gradient = self.views[name], self._arrived[name]
            if gradient is None:
                view.zero_()
            elif view.stride() == gradient.stride():
                targets.append(view)
                sources.append(gradient)
            else:  # one such pair would take all the others off the fused path
                view.copy_(gradient)
        if targets:
            torch._foreach_copy_(targets, sources)

    def _send(self, span: slice) -> None:
        if self.held_batches:
            self._buffer[span].add_(self._held[span])
        if self._group and len(self._buffer):
            self._group.start_sum(self._buffer[span])


def _buckets(layout: Layout, forward_order: Sequence[str]) -> list[_Bucket]:
    """Stretches of the buffer in the order in which the backward pass fills them, which is the same on every device."""
    depth = {name: position for position, name in enumerate(forward_order)}
    runs: list[list[str]] = [[]]
    for before, name in itertools.pairwise(["", *layout.spans]):
        if before and layout.size > BUCKET_VALUES:
            is_full = layout.spans[name].stop - layout.spans[runs[-1][0]].start > BUCKET_VALUES
            if is_full or depth[name] < depth[before]:
                runs.append([])
        runs[-1].append(name)
    runs = sorted(filter(None, runs), key=lambda names: -min(map(depth.__getitem__, names)))
    return [_Bucket(names, slice(layout.spans[names[0]].start, layout.spans[names[-1]].stop)) for names in runs]
