import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from tests.helpers.frameworks import mx
from tests.helpers.runs import NOISY, assert_same_weights, history, weights, write_config
from trainer.optim.logistic import PENALTY


@pytest.fixture
def source(mxtrain):
    mxtrain("--config", write_config(model=NOISY, epochs=1), "--run-dir", "source")
    return weights("source", 1)


def tune(mxtrain, finetune, status=0, **sections):
    config = write_config(**{"model": None, "epochs": 1, "finetune": {"checkpoint": "source", **finetune}, **sections})
    return mxtrain("--config", config, "--run-dir", "tuned", status=status)


def test_a_new_head_on_a_frozen_body(mxtrain, source):
    report = tune(mxtrain, {"cut": "relu1", "freeze": "*"}, data={"num_classes": 5}).stdout
    tuned = weights("tuned", 1)
    assert tuned.pop("new_fc_weight").shape == (5, 4) and tuned.pop("new_fc_bias").any()
    assert_same_weights(tuned, {name: source[name] for name in tuned})  # BatchNorm's statistics too
    assert "loaded 5: conv1_weight" in report and "newly initialised 2: new_fc_weight" in report
    assert f"dropped {len(source) - 5}: " in report
    mxtrain("--run-dir", "tuned", "--resume", "--epochs", "2")


def test_rates_scale_by_glob_and_freezing_has_exceptions(mxtrain, source):
    one_step = {"data": {"batch_size": 64}, "optimizer": {"learning_rate": 0.5}}
    tune(mxtrain, {"freeze": ["*_weight", "!conv*"]}, **one_step)
    Path("tuned").rename("full")
    tune(mxtrain, {"lr_scale": {"*": 0, "conv*": 0.25}}, **one_step)
    full, scaled = (weights(folder, 1)["conv1_weight"] - source["conv1_weight"] for folder in ("full", "tuned"))
    assert np.abs(full).max() > 1e-3
    np.testing.assert_allclose(scaled, full / 4, atol=1e-6)
    assert np.array_equal(weights("full", 1)["fc2_weight"], source["fc2_weight"])


def test_a_missing_or_reshaped_weight_is_never_filled_silently(mxtrain, source):
    symbol, arg_params, aux_params = mx.model.load_checkpoint("source/model", 1)
    del arg_params["conv1_weight"]
    mx.model.save_checkpoint("holed", 0, symbol, arg_params, aux_params)
    assert "conv1_weight is missing" in tune(mxtrain, {"checkpoint": "holed"}, status=2).stderr
    wider = {**NOISY, "hidden": [9]}
    assert "fc2_weight is (8, 64) there and (9, 64) here" in tune(mxtrain, {}, status=2, model=wider).stderr
    report = tune(mxtrain, {"checkpoint": "holed", "reinitialize": "conv1*"}).stdout
    assert "newly initialised 1: conv1_weight" in report


def test_a_wrong_layer_gets_a_suggestion(mxtrain, source):
    assert "did you mean relu1" in tune(mxtrain, {"cut": "rleu1"}, status=2).stderr


def test_a_gluon_squeezenet_learns_other_peoples_records(mxtrain, shared):
    corpus = shared / "corpus"
    records = {"type": "image_record", "path_imgrec": str(corpus / "records/helmet/train.rec")}
    records |= {"data_shape": [3, 224, 224], "resize": 224, "mean": [124, 117, 104], "std": 58}
    checkpoint = corpus / "mxnet/squeezenet-helmet"
    (symbol,) = checkpoint.glob("*-symbol.json")
    outputs = mx.sym.load(str(symbol)).get_internals().list_outputs()
    cut = [name for name in outputs if "concat" in name][-1]
    sections = {"epochs": 6, "data": {"train": records, "val": records}, "optimizer": {"type": "adam"}}
    tune(mxtrain, {"checkpoint": str(checkpoint), "cut": cut, "freeze": "*"}, **sections)
    rows = history("tuned")
    assert rows[-1]["val"]["loss"] < rows[0]["val"]["loss"] and rows[-1]["val"]["samples"] == 16


def test_a_reinitialised_classifier_takes_the_datas_classes_and_is_not_frozen(mxtrain, backend, source):
    tuning = {"reinitialize": "fc3_*", "freeze": "*"}
    tune(mxtrain, tuning, data={"num_classes": 5})
    tuned = weights("tuned", 1)
    assert tuned.pop("fc3_weight").shape == (5, 8) and tuned.pop("fc3_bias").any()
    assert_same_weights(tuned, {name: source[name] for name in tuned})
    shutil.rmtree("source")
    mxtrain("--run-dir", "tuned", "--resume", "--epochs", "2")


@pytest.mark.parametrize("file", ["plain.npz", "plain.safetensors"])
def test_weights_come_from_plain_arrays_too(mxtrain, source, file):
    np.savez("plain.npz", **source)
    safetensors.numpy.save_file(source, "plain.safetensors")
    tune(mxtrain, {"checkpoint": file, "freeze": ["*", "!fc3_bias"]}, model=NOISY)
    assert_same_weights(weights("tuned", 1) | {"fc3_bias": source["fc3_bias"]}, source)


def test_the_fitted_head_is_scikit_learns_regression_on_the_features(mxtrain, backend, source):
    models = pytest.importorskip("sklearn.linear_model")
    still = {"optimizer": {"learning_rate": 0}, "devices": "cpu:0,1"}
    tune(mxtrain, {"cut": "relu1", "freeze": "*", "fit_head": True}, **still)
    mxtrain("extract", "source", "train.npz", "--layers", "relu1", "--out", "relu.npz")
    features = np.load("relu.npz")["relu1_output"].mean(axis=(2, 3))
    scaled = (features - features.mean(0)) / (features - features.mean(0)).std()
    oracle = models.LogisticRegression(C=1 / PENALTY, tol=1e-8).fit(scaled, np.load("train.npz")["label"])
    tuned = weights("tuned", 1)
    ours = np.exp(features @ tuned["new_fc_weight"].T + tuned["new_fc_bias"])
    np.testing.assert_allclose(ours / ours.sum(1, keepdims=True), oracle.predict_proba(scaled), atol=3e-3)


def test_only_a_fresh_head_is_fitted(mxtrain, source):
    assert "fit_head is for a fresh classifier" in tune(mxtrain, {"fit_head": True}, status=2).stderr
