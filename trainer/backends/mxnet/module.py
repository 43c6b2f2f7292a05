"""The Module that `fit` drives. It takes NumPy batches, and leaves the update to a callback that can refuse it."""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from iterators.source import Batch
from mxcompat import private
from mxcompat.direct import Loader, OperatorCall
from mxcompat.engine import mx
from symbols.graph.heads import operators_of
from trainer.backends.devices import split_batch
from trainer.backends.mxnet.feed import Feed, FitBatch
from trainer.training.network import Network

Weights = dict[str, np.ndarray]
_RANDOM_OPERATORS = ("Dropout", "RNN", "Custom", "_random_", "_sample_", "_shuffle", "_image_random", "_npi_")
_SILENT = logging.Logger("fit")
_SILENT.disabled = True


class TrainingModule(mx.mod.Module):
    """A bound Module. The parameters live on the devices alone."""

    def __init__(self, network: Network, symbol: Any, devices: Sequence[Any], batch_size: int) -> None:
        super().__init__(
            symbol,
            data_names=list(network.inputs),
            label_names=list(network.labels),
            logger=_SILENT,
            context=list(devices),
            work_load_list=split_batch(batch_size, len(devices)),
            fixed_param_names=list(network.frozen),
        )
        self.network = network
        self.trained = [name for name in network.parameters if name not in network.frozen]
        self.is_random = '"rrelu"' in symbol.tojson() or any(
            operator.startswith(_RANDOM_OPERATORS) for operator in operators_of(symbol)
        )
        self._shapes = {name: (batch_size, *shape) for name, shape in {**network.inputs, **network.labels}.items()}
        self.bind(*self._descriptions())
        self._note_executors()
        self.params_initialized = True
        # Rebinding for a new batch shape shares these arrays, so the lists hold for the module's life.
        self.weights = [[executor.arg_dict[name] for name in self.trained] for executor in self._executors]
        self.gradients = [[executor.grad_dict[name] for name in self.trained] for executor in self._executors]
        self._first_statistics = [array.reshape(-1) for array in self._executors[0].aux_arrays]
        self._keep_statistics: Callable[[], None] = lambda: None
        if parts := self._first_statistics:
            self._statistics_before = mx.nd.concat(*parts, dim=0)
            self._keep_statistics = OperatorCall("Concat", parts, self._statistics_before, dim=0, num_args=len(parts))
        self._current: FitBatch
        self._outputs: Weights = {}
        self._preloaded: Batch | None = None
        self.between_passes: Callable[[], None] = lambda: None
        self._on_gradients: Callable[[FitBatch], None]

    def fit_batches(
        self, feed: Feed, on_gradients: Callable[[FitBatch], None], on_batch_end: Callable[[], None]
    ) -> None:
        """One pass of `Module.fit`. `on_gradients` stands in for the update."""
        self._on_gradients = on_gradients
        no_metrics = mx.metric.CompositeEvalMetric()
        self.fit(feed, eval_metric=no_metrics, batch_end_callback=lambda _: on_batch_end(), num_epoch=1)

    def forward_backward(self, data_batch: FitBatch) -> None:
        self._current = data_batch
        if data_batch.seed is not None:
            # MXNet's random state cannot be saved, so a resumable run must seed each step.
            mx.nd.waitall()
            mx.random.seed(data_batch.seed)
        self._keep_statistics()
        self.forward(data_batch.batch, is_train=True)
        self.between_passes()
        for executor in self._executors:
            executor.backward()

    def forward(self, data_batch: Batch, is_train: bool) -> None:
        self._outputs = {}
        if data_batch is not self._preloaded:
            if (shapes := self._shapes_of(data_batch)) != self._shapes:
                self._shapes = shapes
                self.reshape(*self._descriptions())
                self._note_executors()
            self._load(data_batch)
        self._preloaded = None
        for executor in self._executors:
            executor.forward(is_train=is_train)

    def preload(self, batch: Batch) -> None:
        """Queue the next batch's copy now. The engine holds it back until the backward pass is done with the inputs."""
        if self._shapes_of(batch) == self._shapes:
            self._load(batch)
            self._preloaded = batch

    def update(self) -> None:
        self._on_gradients(self._current)

    def update_metric(self, *_: Any) -> None:
        """The metrics are counted before the update, which a non-finite loss must be able to stop."""

    def init_params(self, **_: Any) -> None:
        """`set_params` has given every value: MXNet would fill a missing one with zeros."""

    def read_outputs(self) -> Weights:
        """The heads' outputs for the whole of the latest batch, copied once."""
        if not self._outputs:
            for position, head in enumerate(self.network.heads):
                parts = [executor.outputs[position].asnumpy() for executor in self._executors]
                self._outputs[head.output] = parts[0] if len(parts) == 1 else np.concatenate(parts)
        return self._outputs

    def get_params(self) -> tuple[Weights, Weights]:
        """The weights, and the statistics averaged over the devices.

        MXNet would average the weights too, which rounds them on three devices although they are all the same.
        """
        arrays = self._executors[0].arg_dict
        return {name: arrays[name].asnumpy() for name in self.network.parameters}, mean_of(self.device_statistics())

    def set_params(self, *groups: Mapping[str, np.ndarray], device: int | None = None) -> None:
        """Give the named weights and statistics to every device, or to one."""
        for executor in self._executors if device is None else [self._executors[device]]:
            arrays = {**executor.arg_dict, **executor.aux_dict}
            for group in groups:
                for name, values in group.items():
                    private.copy_from_host(arrays[name], values)

    def device_statistics(self) -> list[Weights]:
        """Each device's BatchNorm statistics, which differ until an epoch's end."""
        return [{name: array.asnumpy() for name, array in executor.aux_dict.items()} for executor in self._executors]

    def statistics_before_step(self) -> Weights:
        """The first device's statistics from before the latest batch, which a diverging one has already spoilt."""
        shapes = self.network.statistics
        if not shapes:
            return {}
        parts = np.split(self._statistics_before.asnumpy(), np.cumsum([part.size for part in self._first_statistics]))
        return {name: part.reshape(shape) for (name, shape), part in zip(shapes.items(), parts, strict=False)}

    def _shapes_of(self, batch: Batch) -> dict[str, tuple[int, ...]]:
        arrays = {**batch.data, **batch.labels}
        return {name: arrays[name].shape for name in self._shapes}

    def _load(self, batch: Batch) -> None:
        arrays = {**batch.data, **batch.labels}
        for name, rows, load in self._loaders:
            load(arrays[name][rows])

    def _descriptions(self) -> list[list[Any]]:
        groups = (self.network.inputs, self.network.labels)
        return [[mx.io.DataDesc(name, self._shapes[name]) for name in names] for names in groups]

    def _note_executors(self) -> None:
        self._executors = private.executors(self)
        devices = zip(self._executors, private.batch_slices(self), strict=True)
        self._loaders = [(name, rows, Loader(each.arg_dict[name])) for each, rows in devices for name in self._shapes]


def mean_of(replicas: Sequence[Weights]) -> Weights:
    """In float64, so that the mean of equal replicas is exactly any one of them."""
    return {
        name: np.mean([replica[name] for replica in replicas], axis=0, dtype=np.float64).astype(first.dtype)
        for name, first in replicas[0].items()
    }
