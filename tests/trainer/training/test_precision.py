"""Loss scales and half precision. Only PyTorch computes in it on the CPU."""

import json

import numpy as np
import pytest
import safetensors

from tests.helpers.frameworks import needs_mxnet, needs_torch
from tests.helpers.runs import NOISY, assert_same_weights, history, interrupt, weights, write_config
from trainer.optim.averaging import blend
from trainer.training import loss_scale


def saved_scale(folder, epoch):
    with safetensors.safe_open(f"{folder}/model-{epoch:04}.state", "np") as file:
        return json.loads(file.metadata()["progress"])["loss_scale"].get("value")


@needs_mxnet
def test_mxnet_refuses_float16_on_the_cpu(mxtrain):
    config = write_config(dtype="float16", backend="mxnet", devices="cpu")
    assert "needs a GPU" in mxtrain("--config", config, status=2).stderr


@needs_torch
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_follows_float32(mxtrain, dtype):
    config = write_config(model={**NOISY, "dropout": 0}, devices="cpu")
    mxtrain("--config", config, "--run-dir", "full", "--backend", "torch")
    assert "Backend: PyTorch" in mxtrain("--config", config, "--run-dir", "half", "--set", f"dtype={dtype}").stdout
    assert history("half")[-1]["val"]["loss"] == pytest.approx(history("full")[-1]["val"]["loss"], abs=0.03)
    assert not np.array_equal(weights("half", 3)["conv1_weight"], weights("full", 3)["conv1_weight"])


@needs_torch
def test_the_unset_scale_falls_at_an_overflow_rises_again_and_resumes(mxtrain, monkeypatch):
    monkeypatch.setattr(loss_scale, "FIRST", 2.0**16)
    monkeypatch.setattr(loss_scale, "UPDATES_BEFORE_DOUBLING", 3)
    config = write_config(dtype="float16", devices="cpu", epochs=6)
    output = mxtrain("--config", config, "--run-dir", "whole").stdout
    falls = output.count("the loss scale falls")
    assert falls > 1 and history("whole")[-1]["step"] == 30 - falls
    assert 2.0 ** (16 - falls) < saved_scale("whole", 6) < 2.0**16
    mxtrain("--config", config, "--run-dir", "parts", *interrupt(8), status=143)
    mxtrain("--run-dir", "parts", "--resume")
    assert_same_weights(weights("whole", 6), weights("parts", 6))


@needs_torch
def test_a_number_stays_fixed(mxtrain):
    result = mxtrain("--config", write_config(dtype="float16", devices="cpu", loss_scale=2**20), status=3)
    assert "lower loss_scale" in result.stderr and "falls" not in result.stdout


def test_the_average_of_float16_weights_keeps_moving():
    average = blend({}, {"w": np.ones(1, np.float16)}, 0.999)
    for _ in range(1000):
        average = blend(average, {"w": np.full(1, 1.25, np.float16)}, 0.999)
    assert average["w"] == pytest.approx(1.25 - 0.25 * 0.999**1000, 1e-4)
