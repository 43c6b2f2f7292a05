"""A checkpoint as an ONNX file, kept only if onnxruntime computes from it what the checkpoint does."""

import contextlib
import functools
import importlib.util
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from mxbase.errors import InputError
from mxbase.output_files import writing
from trainer.backends.choice import is_installed
from trainer.checkpoints.locate import Epoch
from trainer.checkpoints.reading import Globs
from trainer.export.checking import Source, with_suffix
from trainer.inference.run_notes import Shapes

# What is added to the height and width to try a free size: sizes that no stride divides, and sizes that all do.
GROWTHS = ((7, 13), (32, 64))


def export_onnx(
    checkpoint: str | Path,
    out: str | Path,
    *,
    epoch: Epoch = None,
    symbol: str | Path | None = None,
    shape: Shapes = None,
    output: Globs = (),
    backend: str = "auto",
    free_size: bool = False,
) -> dict[str, Any]:
    """Write `out`, and return its `inputs` and `outputs` (shapes by name) and the `max_difference` from the source.

    `output` exports up to those layers, in place of the network's own outputs. `free_size` leaves the images'
    height and width open.
    """
    out = with_suffix(out, ".onnx")
    if not all(map(importlib.util.find_spec, ("onnx", "onnxruntime"))):
        raise InputError("export needs two more packages: pip install 'onnx<1.19' onnxruntime (mxtrain's extra `onnx`)")
    source = Source(checkpoint, epoch, symbol, shape, output, backend, holds_boxes=False)
    if free_size:
        _try_other_sizes(source)
    ends, failures = source.ends(), []
    with writing(out) as temporary:
        for convert in _converters(source, ends):
            try:
                model = convert()
                _describe(model, source, ends)
                temporary.write_bytes(model.SerializeToString())
                return {**ends, **source.check(_runner(temporary), "onnxruntime"), "files": [str(out)]}
            except InputError as error:
                failures.append(str(error))
        if not is_installed("torch"):
            failures.append("PyTorch's exporter may manage it: pip install 'torch>=2.11'")
        raise InputError(
            f"{'; '.join(dict.fromkeys(failures))}. Nothing was written; --output exports the layers before that one"
        )


def _try_other_sizes(source: Source) -> None:
    images = {name: source.size_axes(name) for name, shape in source.shapes.items() if len(shape) == 3}
    before, why = len(source.trials), "it has no input of three axes"
    for growth in GROWTHS if images else ():
        shapes = dict(source.shapes)
        for name, axes in images.items():
            more = dict(zip(axes, growth, strict=True))
            shapes[name] = tuple(size + more.get(axis, 0) for axis, size in enumerate(shapes[name], 1))
        try:
            source.add_trial(shapes, source.fixed_batch or 2)
        except InputError as error:
            why = str(error)
    if len(source.trials) == before:
        raise InputError(f"--free-size needs a fully convolutional network, and this takes no other size: {why}")


def _converters(source: Source, ends: dict[str, Any]) -> Iterator[Callable[[], Any]]:
    """Each way to convert, the quickest first."""
    network = source.network
    if network.backend.name == "mxnet":
        yield functools.partial(_through_mxnet, source)
    if is_installed("torch"):
        from trainer.backends.torch.onnx_graph import to_onnx

        free = {
            name: {axis: size for axis, size in enumerate(shape) if isinstance(size, str)}
            for name, shape in ends["inputs"].items()
        }
        parts = (network.graph, network.weights, source.example, free, list(ends["outputs"]), network.where)
        yield functools.partial(to_onnx, *parts, tracing=True)
        if importlib.util.find_spec("onnxscript"):
            yield functools.partial(to_onnx, *parts, tracing=False)


def _through_mxnet(source: Source) -> Any:
    if not importlib.util.find_spec("onnx.mapping"):
        raise InputError("this onnx is too new for MXNet's exporter: pip install 'onnx<1.19'")
    from trainer.backends.mxnet.onnx_graph import to_onnx

    return to_onnx(source.network.graph, source.network.weights, source.shapes, source.network.where)


def _describe(model: Any, source: Source, ends: dict[str, Any]) -> None:
    """Declare the axes of the inputs and outputs, and store the notes."""
    import onnx

    declared = ends["inputs"] | ends["outputs"]
    for end in (*model.graph.input, *model.graph.output):
        axes = [None if size == "?" else size for size in declared[end.name]]
        end.CopyFrom(onnx.helper.make_tensor_value_info(end.name, end.type.tensor_type.elem_type, axes))
    del model.graph.value_info[:]
    model.producer_name, model.producer_version = "mxtrain", ""
    info = source.network.info
    for key, note in {"class_names": info.class_names, "preprocessing": info.preprocessing}.items():
        if note:
            model.metadata_props.add(key=key, value=json.dumps(note, default=vars))


def _runner(path: Path) -> Callable[[Any], Any]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # its errors reach us as exceptions
    with _blaming_the_file():
        session = onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])

    def run(data: Any) -> Any:
        with _blaming_the_file():
            return session.run(None, {each.name: data[each.name] for each in session.get_inputs()})

    return run


@contextlib.contextmanager
def _blaming_the_file() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # onnxruntime's error types share no base
        raise InputError(f"onnxruntime cannot run the exported network: {str(error).strip()}") from error
