"""From the graph that users know to the one that is bound."""

import functools
from collections.abc import Mapping
from typing import Any, Literal

from mxcompat import environment
from mxcompat.engine import mx
from symbols.graph import Graph, Shape
from trainer.backends.devices import split_batch
from trainer.backends.interface import Training
from trainer.backends.mxnet.kernels.folding import with_folded_convolutions
from trainer.backends.mxnet.kernels.fusion import with_fused_batch_norm
from trainer.backends.mxnet.kernels.guards import Target, guarded
from trainer.backends.mxnet.losses import LossFactors, with_watched_outputs
from trainer.backends.mxnet.outputs import OutputMerger
from trainer.backends.mxnet.symbols import link_shapes, symbol_of


def has_mkldnn() -> bool:
    """Whether it computes on the CPU."""
    return environment.mkldnn_is_on() and bool(mx.runtime.Features().is_enabled("MKLDNN"))


Pass = Literal["inference", "training", "gradients"]  # a graph for gradients also validates


def executable(graph: Graph, known: Mapping[str, Shape], kind: Pass, on_cpu: bool, variable_size: bool) -> Graph:
    """Guarded, and then fused. `known` has the shapes of all variables."""
    target = Target(kind == "gradients", on_cpu, on_cpu and has_mkldnn(), variable_size)
    shapes_of = functools.partial(link_shapes, known=known)
    graph = guarded(with_watched_outputs(graph) if target.backward else graph, shapes_of, target)
    if not target.mkldnn:
        return graph
    if kind == "inference" and any(node.op == "Convolution" for node in graph.layers):
        graph = with_folded_convolutions(graph, shapes_of(graph))
    may_fuse = kind == "inference" or (target.backward and not variable_size)  # layouts depend on the size
    if may_fuse and any(node.op == "BatchNorm" for node in graph.layers):
        graph = with_fused_batch_norm(graph, shapes_of(graph), target.backward)
    return graph


class TrainingGraph:
    """What a learner binds. Its outputs begin with those of `graph`, and `factors` has more variables."""

    def __init__(self, graph: Graph, training: Training) -> None:
        rows, devices = split_batch(training.batch_size, len(training.devices))[-1], len(training.devices)
        weights = {name: values.shape for name, values in training.weights.items()}

        def known(rows: int) -> dict[str, Shape]:
            return weights | {name: (rows, *shape) for name, shape in {**training.inputs, **training.labels}.items()}

        shapes = link_shapes(graph, known(rows))
        scaled = training.dtype == "float16" or training.loss_scale != 1
        self.factors = LossFactors(graph, shapes, scaled, devices > 1 or training.team.in_lockstep, training.team)
        self.merger = OutputMerger(graph, shapes, link_shapes(graph, known(rows + 1))) if devices > 1 else None
        on_cpu = training.devices[0].kind == "cpu"
        bound = executable(self.factors.graph, known(rows), "gradients", on_cpu, training.variable_size)
        # A Module infers the weights' shapes, which the guards' operators may not do.
        self.symbol: Any = symbol_of(
            bound.rewrite(
                lambda n: n.with_attrs(__shape__=weights[n.name]) if n.is_variable and n.name in weights else None
            )
        )
