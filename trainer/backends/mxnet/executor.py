"""A graph bound on one device, outside training."""

from typing import Any

from mxcompat.engine import mx
from symbols.graph import Graph, Shape
from trainer.backends.interface import Arrays, Weights
from trainer.backends.mxnet.symbols import explaining, symbol_of


class MxnetExecutor:
    def __init__(self, graph: Graph, weights: Arrays, context: Any, where: str) -> None:
        self._graph, self._symbol, self._context, self._where = graph, symbol_of(graph, where), context, where
        self._inputs = [name for name in graph.variables if name not in weights]
        self._weights = {name: _array(weights[name], context) for name in graph.variables if name in weights}
        self._bound_for: tuple[dict[str, Shape], bool] | None = None
        self._executor: Any = None

    def forward(self, inputs: Arrays, training: bool = False, seed: int | None = None, share: int = 0) -> Weights:
        with explaining(self._graph, self._shapes(inputs), self._where):
            outputs = self._start(inputs, training, None if share else seed, backward=False)
            return {name: output.asnumpy() for name, output in zip(self._graph.outputs, outputs, strict=True)}

    def gradients(self, inputs: Arrays, seed: int | None = None, share: int = 0) -> Weights:
        with explaining(self._graph, self._shapes(inputs), self._where):
            self._start(inputs, True, None if share else seed, backward=True)
            self._executor.backward()
            return {name: array.asnumpy() for name, array in self._executor.grad_dict.items() if array is not None}

    def _shapes(self, inputs: Arrays) -> dict[str, Shape]:
        return {name: inputs[name].shape for name in self._inputs}

    def _start(self, inputs: Arrays, training: bool, seed: int | None, backward: bool) -> list[Any]:
        if self._bound_for != (wanted := (self._shapes(inputs), backward)):
            self._executor = self._bound_for = None  # frees its memory before the next one takes its own
            arrays = self._weights | {
                n: mx.nd.empty(inputs[n].shape, self._context, inputs[n].dtype) for n in self._inputs
            }
            gradients = {name: array.zeros_like() for name, array in self._weights.items()} if backward else None
            self._executor = self._symbol.bind(
                self._context, arrays, gradients, "write" if backward else "null", arrays
            )
            self._bound_for = wanted
        if seed is not None:  # the devices of a step draw from one generator in turn, so only the first seeds it
            seed_engine(seed)
        return list(self._executor.forward(is_train=training, **{name: inputs[name] for name in self._inputs}))


def seed_engine(seed: int) -> None:
    mx.nd.waitall()
    mx.random.seed(seed)


def _array(values: Any, context: Any) -> Any:
    return mx.nd.array(values, context, values.dtype)
