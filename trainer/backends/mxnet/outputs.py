"""Puts the devices' outputs together as one device would give them, wherever the batch lies in them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from symbols.graph import Graph, Link, Trait
from trainer.backends.mxnet.kernels.editing import Shapes


@dataclass(frozen=True)
class BatchAxis:
    """The axis that grows with the batch, which is made of `runs` whole batches: 1, or the steps of a sequence."""

    axis: int
    runs: int = 1


class OutputMerger:
    """`shapes` and `larger` are the graph's for two batch sizes."""

    def __init__(self, graph: Graph, shapes: Shapes, larger: Shapes) -> None:
        self._shapes = shapes
        self._axes: dict[Link, BatchAxis] = {}
        for link in graph.internals.ends:
            sizes = zip(shapes.get(link, ()), larger.get(link, ()), strict=False)
            if grown := [axis for axis, (small, large) in enumerate(sizes) if small != large]:
                self._axes[link] = BatchAxis(grown[0], self._runs(link, grown[0]))
        self._ends = [(self._axes.get(end), self._is_a_sum(end)) for end in graph.ends]

    def merge(self, position: int, parts: Sequence[np.ndarray], rows: Sequence[int]) -> np.ndarray:
        """The output at `position`, from each device's part and number of rows."""
        batch, is_a_sum = self._ends[position]
        if batch is None:  # a sum, a mean, or what is the same everywhere, such as anchors
            total = np.sum(parts, axis=0) if is_a_sum else np.average(np.array(parts, float), axis=0, weights=rows)
            return np.asarray(total, parts[0].dtype)
        before, after = parts[0].shape[: batch.axis], parts[0].shape[batch.axis + 1 :]
        split = [part.reshape(*before, batch.runs, -1, *after) for part in parts]
        return np.concatenate(split, batch.axis + 1).reshape(*before, -1, *after)

    def _runs(self, link: Link, axis: int) -> int:
        node, sources = link.node, [source for source in link.node.inputs if source in self._axes]
        if not sources:
            return 1
        first = self._axes[sources[0]]
        if node.has(Trait.KEEPS_ORDER):  # as many values come before the batch as did
            before = math.prod(self._shapes[sources[0]][: first.axis]) * first.runs
            return max(1, before // math.prod(self._shapes[link][:axis]))
        if node.op == "Concat" and node.get("dim", 1) % len(self._shapes[link]) == axis:
            return sum(self._axes[source].runs for source in sources)
        return first.runs if self._shapes[sources[0]][first.axis] == self._shapes[link][axis] else 1

    def _is_a_sum(self, end: Link) -> bool:
        """Whether one sum, and nothing else, takes the batch axis away."""
        reducing = [
            node.op
            for node in Graph([end]).layers
            if Link(node) not in self._axes and any(source in self._axes for source in node.inputs)
        ]
        return reducing in (["sum"], ["softmax_cross_entropy"])
