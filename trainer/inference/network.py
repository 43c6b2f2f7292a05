"""A checkpoint as something to call: arrays in, named outputs out."""

from mxbase.text_table import shape_text
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mxbase.errors import InputError, match_globs
from mxcompat.engine import mx
from symbols.graph.files import Shape, explaining, infer_shapes, label_names, load_symbol
from symbols.graph.inference import for_inference, output_meanings, usable_outputs, weight_names, with_unique_names
from trainer.backends.devices import check_devices_text, choose_devices
from trainer.checkpoints.locate import Checkpoint
from trainer.checkpoints.reading import Globs, as_globs, read_tensors
from trainer.inference.run_notes import read_data_info


class Network:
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
        flag: str = "--layers",
        with_losses: bool = False,
    ) -> None:
        stored = {tensor.name: tensor for tensor in read_tensors(checkpoint)}
        self.checkpoint, self.where = checkpoint, str(checkpoint.require_symbol())
        self.info = read_data_info(checkpoint)
        self.trained = with_unique_names(load_symbol(self.where))  # with its loss heads
        self.meanings = output_meanings(self.trained.get_internals())
        self.symbol = self.trained if with_losses else self._choose_outputs(layers, final, flag, set(stored))
        self.outputs: list[str] = self.symbol.list_outputs()
        self.inputs = [name for name in self.symbol.list_inputs() if name not in stored]
        fed = {*self.info.inputs, *self.info.labels} if checkpoint.run else set(self.inputs) - weight_names(self.symbol)
        missing = [name for name in self.inputs if name not in fed]
        if missing:
            raise InputError(
                f"{checkpoint.weights} lacks {len(missing)} of the weights that {self.where} needs "
                f"({_some(missing)}); are they from one model? It holds {_some(list(stored))}"
            )
        self.weights = {n: _computable(stored[n].values()) for n in self.symbol.list_inputs() if n in stored}
        self._context = _one_device(device)
        self._on_device: dict[str, Any] = {}
        self._shapes: dict[str, Shape] = {}
        self._executor: Any = None

    def _choose_outputs(self, layers: Globs, final: bool, flag: str, stored: set[str]) -> Any:
        whole = for_inference(self.trained)
        labels = {*label_names(self.trained), *self.info.labels} - stored - set(self.info.inputs)
        internals, offered = whole.get_internals(), set(self.trained.get_internals().list_outputs()) - stored
        usable = {name: place for name, place in usable_outputs(internals, labels).items() if name in offered}
        patterns = [f"{glob}_output" if f"{glob}_output" in usable else glob for glob in as_globs(layers)]
        names = match_globs(patterns, list(usable), flag) + (list(usable_outputs(whole, labels)) if final else [])
        if not names:
            raise InputError(
                f"every output of {self.where} is a loss or needs a label; name a layer with {flag}, "
                f"such as {', '.join(list(usable)[-3:])}"
            )
        return mx.sym.Group([internals[usable[name]] for name in dict.fromkeys(names)])

    def check_shapes(self, shapes: Mapping[str, Shape]) -> dict[str, Shape]:
        """Every shape that follows from the inputs' (with their batch axis), once the weights are seen to fit."""
        inferred = infer_shapes(self.symbol, shapes, self.where)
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
        with explaining(self.symbol, shapes, self.where):
            if self._executor is None or shapes != self._shapes:
                self._bind(shapes)
            outputs = self._executor.forward(is_train=False, **{name: data[name] for name in self.inputs})
            return {name: output.asnumpy() for name, output in zip(self.outputs, outputs, strict=True)}

    def _bind(self, shapes: dict[str, Shape]) -> None:
        self.check_shapes(shapes)
        self._executor = None  # frees its memory before the next one takes its own
        self._on_device = self._on_device or {
            name: mx.nd.array(values, self._context, values.dtype) for name, values in self.weights.items()
        }
        arrays = self._on_device | {name: mx.nd.empty(shape, self._context) for name, shape in shapes.items()}
        self._executor = self.symbol.bind(self._context, arrays, grad_req="null", aux_states=arrays)
        self._shapes = shapes


def _computable(values: np.ndarray) -> np.ndarray:
    return values.astype(np.float32, copy=False) if values.dtype.kind == "f" else values


def _one_device(device: str) -> Any:
    try:
        if "," not in device:
            return choose_devices(check_devices_text(device))[0]
    except ValueError:
        pass
    raise InputError(f"--device {device}: name one device: auto, cpu, or a GPU such as gpu:0")


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:4]) + (", ..." if len(names) > 4 else "") or "nothing"
