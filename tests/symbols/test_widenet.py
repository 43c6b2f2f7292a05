import json

import cv2
import numpy as np
import pytest

from mxbase.errors import InputError
from symbols.model import Task
from tests.helpers.graphs import built_in


def widenet(shape, **options):
    return built_in("widenet", Task({"data": shape}, {"softmax_label": ()}, 10), **options)


def stem_filters(channels):
    initial = widenet((channels, 32, 32)).variables["stem_conv_weight"].attrs["__init__"]
    return np.array(json.loads(initial)[1]["value"])


@pytest.mark.parametrize("channels", [1, 2, 3, 4, 13])
def test_the_stem_is_an_orthonormal_bank_with_both_signs(channels):
    positive, negative = stem_filters(channels).reshape(2, 16, channels * 16)
    np.testing.assert_allclose(positive @ positive.T, np.eye(16), atol=1e-4)
    np.testing.assert_array_equal(negative, -positive)


def test_the_stem_of_a_grey_image_is_the_cosine_transform():
    patch = np.random.default_rng(0).normal(size=(4, 4))
    ours = (stem_filters(1)[:16, 0] * patch).sum(axis=(1, 2))
    np.testing.assert_allclose(np.sort(ours), np.sort(cv2.dct(patch).ravel()), atol=1e-4)


def test_an_image_too_small_for_the_stages_is_refused():
    with pytest.raises(InputError, match="at least 8x8"):
        widenet((3, 7, 32))


def test_it_learns_and_leaves_the_stem_alone(mxtrain, backend, tmp_path):
    labels = np.arange(64) % 2
    images = np.random.default_rng(0).normal(size=(64, 3, 8, 9)) + 2 * labels[:, None, None, None] - 1
    np.savez("data", data=images, label=labels)
    (tmp_path / "net.yaml").write_text(
        "epochs: 2\nmodel: {type: widenet, stages: [[8, 16], [16]]}\nmonitor: {enabled: false}\n"
        "optimizer: {learning_rate: 0.1, momentum: 0.9, wd: 0.01}\n"
        "data: {batch_size: 4, train: {type: array, path: data.npz}, val: {type: array, path: data.npz}}\n"
    )
    mxtrain("--config", "net.yaml", "--run-dir", "run")
    assert json.loads((tmp_path / "run/metrics.jsonl").read_text().splitlines()[-1])["val"]["accuracy"] > 0.9
    assert not (tmp_path / "run/health.jsonl").read_text()
    mxtrain("dump", "run", "--only", "stem_conv_weight", "--out", "stem.npz")
    (stem,) = np.load("stem.npz").values()
    np.testing.assert_array_equal(stem, stem_filters(3).astype(np.float32))
