"""Puts the devices' outputs together as one device would give them, wherever the batch lies in them."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from symbols.graph import Graph, Link, Shape
from trainer.metrics.layout import trace_layouts


class OutputMerger:
    """`shapes` are of all internal outputs, when the variables `fed` have `rows` samples."""

    def __init__(self, graph: Graph, shapes: Mapping[str, Shape], fed: Collection[str], rows: int) -> None:
        self._layouts = trace_layouts(graph, shapes, fed, rows)
        self._ends = [(self._layouts[end.name], self._is_a_sum(end)) for end in graph.ends]

    def merge(self, position: int, parts: Sequence[np.ndarray], rows: Sequence[int]) -> np.ndarray:
        """The output at `position`, from each device's part and number of rows."""
        layout, is_a_sum = self._ends[position]
        if layout.axis is not None:
            return layout.joined(parts, rows)
        # A sum, a mean, or what is the same everywhere, such as anchors.
        total = np.sum(parts, axis=0) if is_a_sum else np.average(np.array(parts, float), axis=0, weights=rows)
        return np.asarray(total, parts[0].dtype)

    def _is_a_sum(self, end: Link) -> bool:
        """Whether one sum, and nothing else, takes the batch axis away."""
        reducing = [
            node.op
            for node in Graph([end]).layers
            if not self._has_samples(Link(node)) and any(map(self._has_samples, node.inputs))
        ]
        return reducing in (["sum"], ["softmax_cross_entropy"])

    def _has_samples(self, link: Link) -> bool:
        return self._layouts[link.name].axis is not None
