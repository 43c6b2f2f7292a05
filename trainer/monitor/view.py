"""Lazy, read-only access to the tensors of a Module that is training."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from mxbase.errors import match_globs
from mxcompat import private
from trainer.monitor.anatomy import Graph
from trainer.monitor.events import Samples

if TYPE_CHECKING:
    from trainer.monitor.probe import Probe

_PROBE_SAMPLES = 64
_PROBE_VALUES = 1 << 19


class LazyTensors(Mapping[str, np.ndarray]):
    """Copies a tensor off its device when it is looked up."""

    def __init__(self, names: Sequence[str], fetch: Callable[[str], np.ndarray]) -> None:
        self._names, self._fetch = dict.fromkeys(names), fetch

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._names:
            raise KeyError(name)
        return self._fetch(name)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


class NetworkView:
    """The network as it is now. Every array is a copy, so nothing done to it can reach the training."""

    def __init__(self, module: Any) -> None:
        self._module = module
        self.gradient_factor: float = 1  # the number of workers, each of which holds only its share of a gradient
        self.updated = False  # whether `update()` has run since the last backward pass
        self.probe_batch: Samples | None = None

    @property
    def symbol(self) -> Any:
        return self._module.symbol

    @cached_property
    def graph(self) -> Graph:
        return Graph(self.symbol, [*self._module.data_names, *self._module.label_names])

    @property
    def weights(self) -> Mapping[str, np.ndarray]:
        """Parameters and BatchNorm statistics by name; the statistics are averaged over the devices."""
        return LazyTensors(self.graph.weights, self._weight)

    @property
    def gradients(self) -> Mapping[str, np.ndarray]:
        """The mean gradient of the latest batch, over all devices, before clipping and weight decay."""
        arrays = private.executors(self._module)[0].grad_dict
        return LazyTensors([name for name in self.graph.parameters if arrays.get(name) is not None], self._gradient)

    def outputs(self, *globs: str, batch: Samples | None = None) -> dict[str, np.ndarray]:
        """The internal outputs that match, at inference, on `batch` or else on the probe batch."""
        samples = batch or self.probe_batch
        assert samples is not None, "there is no probe batch before the run has started"
        names = match_globs(globs, self.graph.outputs, "outputs")
        return self.probe.outputs(names, self.weights, self.inputs(samples))

    @cached_property
    def probe(self) -> "Probe":
        from trainer.monitor.probe import Probe  # hooks import this file, and may do so without MXNet

        return Probe(self.symbol, private.contexts(self._module)[0])

    def inputs(self, batch: Samples) -> dict[str, np.ndarray]:
        """A batch's data and labels, in the types that the network is bound with."""
        bound = private.executors(self._module)[0].arg_dict
        arrays = {**batch.data, **batch.labels}
        return {name: np.asarray(arrays[name], bound[name].dtype) for name in arrays if name in bound}

    def choose_probe_batch(self, batch: Samples, samples: int | None) -> None:
        """Keep the first rows of `batch` as the probe batch."""
        rows = min(samples or probe_rows(batch.data), len(batch.ids))
        bound = private.executors(self._module)[0].arg_dict
        shapes = {name: (rows, *array.shape[1:]) for name, array in self.inputs(batch).items()}
        try:
            self.symbol.infer_shape(**{**{name: bound[name].shape for name in self.graph.parameters}, **shapes})
        except RuntimeError:  # the symbol has a device's batch size written into it
            rows = private.batch_slices(self._module)[0].stop
        data = {name: np.array(array[:rows]) for name, array in batch.data.items()}
        labels = {name: np.array(array[:rows]) for name, array in batch.labels.items()}
        self.probe_batch = Samples(data, labels, batch.ids[:rows])

    def held_still(self) -> set[str]:
        """The parameters whose learning rate is multiplied by zero."""
        return {name for name, factor in private.optimizer_of(self._module).lr_mult.items() if factor == 0}

    def _weight(self, name: str) -> np.ndarray:
        executors = private.executors(self._module)
        if name in executors[0].arg_dict:
            return executors[0].arg_dict[name].asnumpy()
        copies = [executor.aux_dict[name].asnumpy() for executor in executors]
        return np.mean(copies, axis=0, dtype=copies[0].dtype)

    def _gradient(self, name: str) -> np.ndarray:
        executors, factor = private.executors(self._module), self.gradient_factor
        if self.updated and private.gradients_are_summed_after_update(self._module):
            executors, factor = executors[:1], 1
        total = executors[0].grad_dict[name].asnumpy()
        total = total.astype(np.promote_types(total.dtype, np.float32), copy=False)
        for executor in executors[1:]:
            total += executor.grad_dict[name].asnumpy()
        total *= factor * private.optimizer_of(self._module).rescale_grad
        return total


def probe_rows(data: Mapping[str, np.ndarray]) -> int:
    """How many samples like these make a probe batch whose internal outputs all fit in memory at once."""
    values = sum(array[0].size for array in data.values())
    return min(max(_PROBE_VALUES // values, 2), _PROBE_SAMPLES)
