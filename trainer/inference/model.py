"""A checkpoint as something to call: arrays in, named outputs out."""

from collections.abc import Mapping, Sequence

import numpy as np

from mxbase.errors import InputError, match_globs
from mxbase.text_table import shape_text
from symbols.graph import Graph, Shape
from symbols.graph.inference import for_inference, output_meanings, usable_outputs
from trainer.backends.choice import choose_backend
from trainer.backends.devices import Device, check_devices_text
from trainer.backends.interface import Backend, Executor
from trainer.checkpoints.locate import Checkpoint
from trainer.checkpoints.reading import Globs, as_globs, read_tensors
from trainer.distributed.cluster import Placement
from trainer.inference.run_notes import read_data_info


class SavedModel:
    """Computes the `layers` that match, and with `final` the network's own outputs too. It needs no labels.

    `flag` is what errors call `layers`. `with_losses` runs the graph as it was trained, with labels among the inputs.
    A weight that the checkpoint lacks is an error, where MXNet would fill it with zeros.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        layers: Globs = (),
        *,
        final: bool = True,
        device: str = "auto",
        backend: str = "auto",
        flag: str = "--layers",
        with_losses: bool = False,
    ) -> None:
        stored = {tensor.name: tensor for tensor in read_tensors(checkpoint)}
        self.checkpoint, self.where = checkpoint, str(checkpoint.require_symbol())
        self.info = read_data_info(checkpoint)
        self.backend = choose_backend(backend, device.strip().lower())
        self.trained = self.backend.accept(Graph.load(self.where), self.where)  # with its loss heads
        self.meanings = output_meanings(self.trained.internals)
        self.graph = self.trained if with_losses else self._choose_outputs(layers, final, flag, set(stored))
        self.outputs = self.graph.outputs
        self.inputs = [name for name in self.graph.variables if name not in stored]
        fed = {*self.info.inputs, *self.info.labels} if checkpoint.run else set(self.inputs) - self.graph.learnt
        missing = [name for name in self.inputs if name not in fed]
        if missing:
            raise InputError(
                f"{checkpoint.weights} lacks {len(missing)} of the weights that {self.where} needs "
                f"({_some(missing)}); are they from one model? It holds {_some(list(stored))}"
            )
        self.weights = {name: _computable(stored[name].values()) for name in self.graph.variables if name in stored}
        self._device = _one_device(self.backend, device)
        self._shapes: dict[str, Shape] = {}
        self._executor: Executor | None = None

    def _choose_outputs(self, layers: Globs, final: bool, flag: str, stored: set[str]) -> Graph:
        whole = for_inference(self.trained)
        labels = {*self.trained.labels, *self.info.labels} - stored - set(self.info.inputs)
        offered = self.trained.links.keys() - stored
        usable = [name for name in usable_outputs(whole.internals, labels) if name in offered]
        patterns = [f"{glob}_output" if f"{glob}_output" in usable else glob for glob in as_globs(layers)]
        names = match_globs(patterns, usable, flag) + (usable_outputs(whole, labels) if final else [])
        if not names:
            raise InputError(
                f"every output of {self.where} is a loss or needs a label; name a layer with {flag}, "
                f"such as {', '.join(usable[-3:])}"
            )
        return whole.select(dict.fromkeys(names))

    def check_shapes(self, shapes: Mapping[str, Shape]) -> dict[str, Shape]:
        """Every shape that follows from the inputs' (with their batch axis), once the weights are seen to fit."""
        inferred = self.backend.shapes(self.graph, shapes, self.where)
        for name, values in self.weights.items():
            if inferred.get(name, values.shape) != values.shape:
                given = ", ".join(f"{key} of {shape_text(shape[1:])}" for key, shape in shapes.items())
                raise InputError(
                    f"{name} is {shape_text(values.shape)} in {self.checkpoint.weights}, but with {given} the network "
                    f"needs {shape_text(inferred[name])}; is that the input shape it was trained on?"
                )
        return inferred

    def forward(self, data: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The outputs for a batch of any size. `data` holds an array for each of `inputs`."""
        shapes = {name: data[name].shape for name in self.inputs}
        if self._executor is None or shapes != self._shapes:
            self.check_shapes(shapes)
            self._shapes = shapes
        self._executor = self._executor or self.backend.executor(self.graph, self.weights, self._device, self.where)
        return self._executor.forward(data)


def _computable(values: np.ndarray) -> np.ndarray:
    return values.astype(np.float32, copy=False) if values.dtype.kind == "f" else values


def _one_device(backend: Backend, device: str) -> Device:
    try:
        if "," not in device:
            return backend.devices(check_devices_text(device), Placement())[0]
    except ValueError:
        pass
    raise InputError(f"--device {device}: name one device: auto, cpu, or a GPU such as gpu:0")


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:4]) + (", ..." if len(names) > 4 else "") or "nothing"
