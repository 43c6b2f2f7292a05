"""A checkpoint as an ONNX file, kept only if onnxruntime computes from it what MXNet computes."""

import importlib.util
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mxbase.errors import InputError
from mxbase.output_files import writing
from symbols.graph import Shape
from trainer.checkpoints.locate import Epoch, locate
from trainer.checkpoints.reading import Globs
from trainer.inference.model import SavedModel
from trainer.inference.run_notes import Shapes, input_shapes

CHECKED_BATCH_SIZES = (1, 3)
TOLERANCE = 1e-3  # as a share of an output's largest value


def export_onnx(
    checkpoint: str | Path,
    out: str | Path,
    *,
    epoch: Epoch = None,
    symbol: str | Path | None = None,
    shape: Shapes = None,
    output: Globs = (),
) -> dict[str, Any]:
    """Write `out`, and return its `inputs` and `outputs` (shapes by name) and the `max_difference` from MXNet.

    `output` exports up to those layers, in place of the network's own outputs.
    """
    if (out := Path(out)).suffix.lower() != ".onnx":
        raise InputError(f"--out {out}: end the name in .onnx")
    _require_libraries()
    from trainer.backends.mxnet.onnx_graph import to_onnx

    network = SavedModel(locate(checkpoint, epoch, symbol), output, final=not output, device="cpu", flag="--output")
    shapes = input_shapes(network.inputs, shape, network.info)
    if unknown := [name for name in network.inputs if name not in shapes]:
        example = f"{unknown[0]}=3,224,224" if len(network.inputs) > 1 else "3,224,224"
        raise InputError(
            f"{network.where} does not store the shape of {', '.join(unknown)}; add --shape, as in {example}"
        )
    trials = [_random_batch(network, shapes, rows) for rows in CHECKED_BATCH_SIZES]
    expected = [network.forward(data) for data in trials]
    notes = {"class_names": network.info.class_names, "preprocessing": network.info.preprocessing}
    model = to_onnx(network.graph, network.weights, {name: shapes[name] for name in network.inputs}, network.where)
    for key, note in notes.items():
        if note:
            model.metadata_props.add(key=key, value=json.dumps(note, default=vars))
    with writing(out) as temporary:
        temporary.write_bytes(model.SerializeToString())
        difference = _largest_difference(temporary, trials, expected)
    return {"inputs": _ends(model.graph.input), "outputs": _ends(model.graph.output), "max_difference": difference}


def _require_libraries() -> None:
    fix = "pip install 'onnx<1.19' onnxruntime (the extra `onnx` of mxtrain)"
    if not all(map(importlib.util.find_spec, ("onnx", "onnxruntime"))):
        raise InputError(f"export needs two more packages: {fix}")
    if not importlib.util.find_spec("onnx.mapping"):
        raise InputError(f"this onnx is too new for MXNet's exporter: {fix}")


def _random_batch(network: SavedModel, shapes: Mapping[str, Shape], rows: int) -> dict[str, np.ndarray]:
    """Noise on the scale that the network was trained on, where that is known."""
    rng, batch = np.random.default_rng(rows), {}
    for name in network.inputs:
        size = (rows, *shapes[name])
        if steps := network.info.preprocessing.get(name):
            batch[name] = (rng.uniform(0, 255, size) - np.mean(steps.mean_image or steps.mean)) / np.mean(steps.std)
        elif any(node.op == "Embedding" for node in network.graph.layers):  # any input might hold its indices
            batch[name] = rng.integers(0, 2, size).astype(np.float64)
        else:
            batch[name] = rng.standard_normal(size)
    return {name: values.astype(np.float32) for name, values in batch.items()}


def _largest_difference(
    path: Path, trials: list[dict[str, np.ndarray]], expected: list[dict[str, np.ndarray]]
) -> float:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # its errors reach us as exceptions
    try:
        session = onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
        results = [session.run(None, data) for data in trials]
    except Exception as error:  # its error types share no base
        raise InputError(f"onnxruntime cannot run the exported network, so nothing was written: {error}") from error
    largest = 0.0
    for result, wanted in zip(results, expected, strict=True):
        for theirs, (name, ours) in zip(result, wanted.items(), strict=True):
            if not np.isfinite(ours).all():
                raise InputError(f"{name} is not finite in MXNet itself; check the weights with `mxtrain inspect`")
            difference = float(np.abs(theirs - ours).max()) if theirs.shape == ours.shape else np.inf
            if not difference <= TOLERANCE * np.abs(ours).max():
                raise InputError(
                    f"onnxruntime's {name} {theirs.shape} differs from MXNet's {ours.shape} by {difference:.3g}, so "
                    "nothing was written; export earlier layers with --output to find the one that converts wrongly"
                )
            largest = max(largest, difference)
    return largest


def _ends(declarations: Any) -> dict[str, list[int | str]]:
    return {
        each.name: [axis.dim_value or axis.dim_param or "?" for axis in each.type.tensor_type.shape.dim]
        for each in declarations
    }
