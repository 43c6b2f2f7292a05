"""Values as the messages that TensorBoard's tabs read. Its own makers of these import TensorFlow if they can."""

from collections.abc import Mapping

import cv2
import numpy as np
from tensorboard.compat.proto.summary_pb2 import HistogramProto, Summary
from tensorboard.compat.proto.tensor_pb2 import TensorProto
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData
from tensorboard.plugins.pr_curve.plugin_data_pb2 import PrCurvePluginData

from trainer.monitor.stats import Histogram

HPARAMS_TAG = "_hparams_/session_start_info"


def scalars(values: Mapping[str, float]) -> Summary:
    return Summary(value=[{"tag": tag, "simple_value": value} for tag, value in values.items()])


def histograms(values: Mapping[str, Histogram]) -> Summary:
    return Summary(value=[{"tag": tag, "histo": _histogram(found)} for tag, found in values.items()])


def image(tag: str, picture: np.ndarray) -> Summary:
    """`picture` is RGB."""
    encoded = cv2.imencode(".png", picture[..., ::-1], [cv2.IMWRITE_PNG_COMPRESSION, 3])[1].tobytes()
    png = Summary.Image(height=picture.shape[0], width=picture.shape[1], colorspace=3, encoded_image_string=encoded)
    return Summary(value=[{"tag": tag, "image": png}])


def text(tag: str, markdown: str) -> Summary:
    return blob(tag, "text", markdown.encode(errors="replace"))


def blob(tag: str, plugin: str, content: bytes) -> Summary:
    """TensorBoard passes over a `plugin` that it does not know."""
    tensor = TensorProto(dtype="DT_STRING", string_val=[content], tensor_shape={"dim": [{"size": 1}]})
    return _for_plugin(tag, plugin, b"", tensor)


def pr_curve(tag: str, counts: np.ndarray) -> Summary:
    """`counts` has a row for the other classes' samples and one for this class's, with a column for each score."""
    false_positives, true_positives = np.cumsum(counts[:, ::-1], axis=1)[:, ::-1]
    true_negatives, false_negatives = false_positives[0] - false_positives, true_positives[0] - true_positives
    precision = true_positives / np.maximum(true_positives + false_positives, 1)
    recall = true_positives / max(true_positives[0], 1)
    table = np.array([true_positives, false_positives, true_negatives, false_negatives, precision, recall], "<f4")
    shape = {"dim": [{"size": size} for size in table.shape]}
    tensor = TensorProto(dtype="DT_FLOAT", float_val=table.ravel().tolist(), tensor_shape=shape)
    return _for_plugin(tag, "pr_curves", PrCurvePluginData(num_thresholds=table.shape[1]).SerializeToString(), tensor)


def hyperparameters(values: Mapping[str, bool | int | float | str]) -> Summary:
    """With no list of columns, as TensorBoard would take the first run's list for all. It then joins the runs' keys."""
    content = HParamsPluginData()
    for name, value in values.items():
        kind = "bool_value" if isinstance(value, bool) else "string_value" if isinstance(value, str) else "number_value"
        setattr(content.session_start_info.hparams[name], kind, value)
    empty = TensorProto(dtype="DT_FLOAT", float_val=[0])
    return _for_plugin(HPARAMS_TAG, "hparams", content.SerializeToString(deterministic=True), empty)


def _for_plugin(tag: str, plugin: str, content: bytes, tensor: TensorProto) -> Summary:
    metadata = {"plugin_data": {"plugin_name": plugin, "content": content}}
    return Summary(value=[{"tag": tag, "metadata": metadata, "tensor": tensor}])


def _histogram(found: Histogram) -> HistogramProto:
    shares = np.arange(1, len(found.counts) + 1) / len(found.counts)
    return HistogramProto(
        min=found.low,
        max=found.high,
        num=int(found.counts.sum()),
        sum=found.total,
        sum_squares=found.squares,
        bucket_limit=(found.low * (1 - shares) + found.high * shares).tolist(),
        bucket=found.counts.tolist(),
    )
