"""A checkpoint's metrics, on its run's own validation data or on any labelled input."""

import contextlib
import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from iterators.data import context_for, open_source
from iterators.datasets.known import ensure_dataset
from iterators.lists.fields import ListOptions
from iterators.lists.rows import iter_rows
from mxbase.errors import InputError
from mxbase.files import user_path
from symbols.graph import Head, Trait
from trainer.checkpoints.locate import Checkpoint, locate
from trainer.checkpoints.reading import as_globs
from trainer.inference.batcher import Batcher, InferenceOptions
from trainer.inference.inputs import Input, as_sources, is_list
from trainer.inference.labels import Labeller
from trainer.inference.model import SavedModel
from trainer.inference.prediction import ClassNames, main_output, names_of_classes, softmax
from trainer.inference.run_notes import read_run_config
from trainer.metrics.scorer import DEFAULT_METRICS, MetricOptions, Scorer

VOID = 255  # the usual mask value for "no class"
Metrics = Sequence[MetricOptions]


def evaluate(
    checkpoint: str | Path,
    inputs: Input | Sequence[Input] = (),
    *,
    metrics: str | Sequence[str] = (),
    top_k: int = 5,
    class_names: ClassNames = None,
    ignore_label: int | None = None,
    output: str | None = None,
    **options: Any,
) -> dict[str, float]:
    """Each metric by name, and `samples`. Without `inputs`, on the validation data of the checkpoint's run."""
    settings = InferenceOptions(**options)
    found = locate(checkpoint, settings.epoch, settings.symbol)
    config = read_run_config(found) if found.run and (found.run / "config.yaml").is_file() else None
    chosen = _parse_metrics(as_globs(metrics), top_k) or (config.metrics if config and not output else ())
    sources = [] if isinstance(inputs, list | tuple) and not inputs else as_sources(inputs)
    as_in_the_run = not (settings.image_changes or settings.shape or output)
    if not sources and not (config and config.data.val):
        raise InputError(f"{checkpoint} has no validation data of its own; name a labelled INPUT")
    if not sources and not as_in_the_run:
        raise InputError("a run's validation data is read as in the run; to change how, name the data as an INPUT")
    if as_in_the_run and config and (data := _run_data(config, sources, settings)):
        scorer = _score_source(found, config.seed, data, settings, chosen, class_names, ignore_label)
    else:
        network = settings.network(found, output or (), final=not output, flag="--output")
        scorer = _score_inputs(Batcher(network, settings), sources, chosen, class_names, ignore_label)
        if sum(head.is_loss for head in network.trained.heads) > len(scorer.labels):
            # Some of the losses were left out, so the sum would not be the `loss` that training reports.
            return {key: value for key, value in _results(scorer).items() if key != "loss"}
    return _results(scorer)


def _results(scorer: Scorer) -> dict[str, float]:
    return {**scorer.results(), "samples": scorer.samples}


def _parse_metrics(names: Sequence[str], top_k: int) -> Metrics:
    try:
        return [MetricOptions.model_validate({"type": name, "top_k": top_k}) for name in names]
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(
            f"{'--top-k' if 'top_k' in first['loc'] else '--metrics'} {first['input']}: {first['msg']}"
        ) from None


def _run_data(config: Any, sources: list[Any], settings: InferenceOptions) -> Any:
    """The run's `data` section, pointed at the user's list if the run read lists. None for any other input."""
    data, root = config.data, settings.root and user_path(settings.root).absolute()
    changes: dict[str, Any] = {"batch_size": settings.batch_size or data.batch_size}
    if not sources:
        if data.dataset and not root:
            ensure_dataset(data.dataset, Path(data.root))
        return data.model_copy(update={**changes, "root": str(root or data.root)})
    # Only the run's own reader knows its columns, mask colours and stride.
    if not (data.val and isinstance(data.val.options, ListOptions) and len(sources) == 1 and is_list(sources[0])):
        return None
    path = sources[0].absolute()
    _, fields = next(iter_rows(path), (0, []))
    beside = any((path.parent / field).is_file() for field in fields)
    folder = root or (path.parent if beside else data.val.options.path_root)
    listed = data.val.options.model_copy(update={"path_list": str(path), "path_root": str(folder)})
    return data.model_copy(update={**changes, "val": replace(data.val, options=listed)})


def _score_source(
    found: Checkpoint,
    seed: int,
    data: Any,
    settings: InferenceOptions,
    metrics: Metrics,
    class_names: ClassNames,
    ignore_label: int | None,
) -> Scorer:
    """The same batches through the same graph as at the end of an epoch."""
    network = settings.network(found, with_losses=True)
    feeding = replace(context_for(data, training=False, seed=seed), num_classes=network.info.num_classes)
    try:
        source = open_source(data.val, feeding)
    except InputError as error:
        raise InputError(f"{error} (if the run's data has moved, name its folder with --root)") from None
    scorer = Scorer(
        metrics,
        network.trained.heads,
        ignore_label=network.info.ignore_label if ignore_label is None else ignore_label,
        class_names=names_of_classes(class_names, network),
    )
    batches: Any = source.batches(1)
    with contextlib.closing(batches):
        for batch in batches:
            scorer.add(network.forward(batch.data | batch.labels), batch.labels, batch.ids)
    return scorer


def _score_inputs(
    batcher: Batcher, sources: list[Any], metrics: Metrics, class_names: ClassNames, ignore_label: int | None
) -> Scorer:
    network, scorer = batcher.network, None
    names = names_of_classes(class_names, network)
    heads = [head for head in network.trained.heads if head.output in network.outputs]
    if not any(head.label for head in heads) and not any(metric.label for metric in metrics):
        heads = [_stand_in_head(network, metrics)]
    ignore_label = network.info.ignore_label if ignore_label is None else ignore_label
    if ignore_label is not None:
        heads = [replace(head, ignore_label=ignore_label) for head in heads]
    labeller = Labeller(batcher, sources, heads, names)
    for samples, data in batcher.batches(sources):
        outputs = network.forward(data)
        for head in heads:
            if head.operator == "SoftmaxOutput" and network.meanings[head.output] == "scores":
                outputs[head.output] = softmax(outputs[head.output])
        if scorer is None:
            shape = outputs[heads[0].output].shape
            per_pixel = len(shape) == 4 and shape[2:] != (1, 1) and not heads[0].has(Trait.REGRESSOR)
            void = VOID if per_pixel and shape[1] <= VOID and not network.checkpoint.run else None
            metrics = metrics or _usual_metrics(heads, per_pixel)
            scorer = Scorer(metrics, heads, ignore_label=void, class_names=names)
        scorer.add(outputs, labeller.labels(samples, scorer.labels, outputs), labeller.places(samples))
    assert scorer  # an input without samples has raised
    return scorer


def _stand_in_head(network: SavedModel, metrics: Metrics) -> Head:
    """How to score a network that has no loss head, as Gluon's exports have not."""
    name = main_output(network)
    meaning = network.meanings[name]
    if meaning in ("values", "sigmoid") or any(metric.type in ("mse", "mae") for metric in metrics):
        return Head(name, "LogisticRegressionOutput" if meaning == "sigmoid" else "LinearRegressionOutput", "label")
    if meaning == "scores":
        logging.getLogger("mxtrain").info("%s is not a softmax, so one is applied", name)
    return Head(name, "SoftmaxOutput", "label")


def _usual_metrics(heads: Sequence[Head], per_pixel: bool) -> Metrics:
    if all(head.has(Trait.REGRESSOR) for head in heads if head.label):
        return _parse_metrics(["mse", "mae"], 1)
    return _parse_metrics(["pixel_accuracy", "mean_iou"], 1) if per_pixel else DEFAULT_METRICS
