"""Resuming when the data, the metrics, the preprocessing or the backend have changed."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import trainer
from tests.helpers import ROOT
from tests.helpers.frameworks import needs_mxnet, needs_torch
from tests.helpers.records import write_records
from tests.helpers.runs import assert_same_weights, curve, history, interrupt, samples, weights, write_config

RESUME = ("--run-dir", "run", "--resume")


def facts(folder="run"):
    return json.loads(Path(folder, "run.json").read_text())


def test_other_data_of_the_same_length_restarts_the_epoch_and_moved_data_does_not(mxtrain):
    mxtrain("--config", write_config(), "--run-dir", "run", *interrupt(7), status=143)
    shutil.copytree("run", "moved")
    shutil.copy("train.npz", "copy.npz")
    assert "starts again" not in mxtrain("--run-dir", "moved", "--resume", "--set", "data.train.path=copy.npz").stderr
    data, label = samples(37, 1)
    np.savez("train", data=data, label=label)
    assert "training data (its contents have changed)" in mxtrain(*RESUME).stderr
    assert [row["step"] for row in history("run")] == [5, 12, 17]


@pytest.mark.parametrize("then", [{"type": "top_k_accuracy", "top_k": 3}, {"type": "cross_entropy"}, {"type": "f1"}])
def test_a_metric_never_takes_over_the_sums_of_another(mxtrain, then):
    config = write_config(epochs=2, metrics=[{**then, "name": "mine"}, "accuracy"])
    mxtrain("--config", config, "--run-dir", "whole")
    mxtrain("--config", config, "--run-dir", "run", *interrupt(3), status=143)
    now = "metrics=[{type: top_k_accuracy, top_k: 1, name: mine}, accuracy, recall, roc_auc, mean_iou, own.py:Own]"
    Path("own.py").write_text(
        "import trainer.metrics\nclass Own(trainer.metrics.Metric):\n    sums = lambda *_: (1, 2)"
    )
    assert "epoch 1 has no training mine" in mxtrain(*RESUME, "--set", now, *interrupt(4), status=143).stderr
    mxtrain(*RESUME)
    first, second = (row["train"] for row in history("run"))
    assert {name for name, value in first.items() if value is not None} == {"accuracy", "loss"}
    assert first["accuracy"] == history("whole")[0]["train"]["accuracy"] and second["mine"] == second["accuracy"]


@pytest.mark.parametrize("kind", ["array", "image_record"])
def test_each_epoch_is_read_with_the_preprocessing_that_trained_it(mxtrain, kind):
    data, labels = samples(20, 0)
    write_records(np.clip(data[:, 0, ..., None] * 40 + 100, 0, 255).astype(np.uint8), labels, "train.rec")
    own = {"path": "train.npz"} if kind == "array" else {"path_imgrec": "train.rec", "data_shape": [1, 8, 8]}
    source, samples_file = {"type": kind, "std": 20, **own}, next(iter(own.values()))
    mxtrain("--config", write_config(epochs=2, data={"train": source, "val": source}), "--run-dir", "run")
    before = [each.scores for each in trainer.predict("run", samples_file)]

    def resume(start, epochs, std):
        mxtrain(*RESUME, start, "--epochs", epochs, "--set", f"data.train.std={std}", "--set", f"data.val.std={std}")
        for row in history("run"):
            for inputs in ((), samples_file):
                assert trainer.evaluate("run", inputs, epoch=row["epoch"])["loss"] == pytest.approx(
                    row["val"]["loss"], 1e-4
                )

    resume("latest", 4, 50)
    resume("latest", 5, 10)
    resume(3, 5, 70)
    assert [each.scores for each in trainer.predict("run", samples_file, epoch=2)] == before
    Path("elsewhere").mkdir()
    shutil.move(samples_file, "elsewhere")
    shutil.move("val.npz", "elsewhere")
    mxtrain(*RESUME, "--epochs", 6, "--set", "data.root=elsewhere")
    assert trainer.evaluate("run", epoch=1)["loss"] == pytest.approx(history("run")[0]["val"]["loss"], 1e-4)


def test_a_run_of_format_1_keeps_its_preprocessing_too(mxtrain):
    shutil.copytree(ROOT / "tests/fixtures/run_format_1", ".", dirs_exist_ok=True)
    mxtrain(*RESUME, "--set", "data.train.std=9", "--set", "data.val.std=9")
    assert trainer.evaluate("run", epoch=1)["loss"] == pytest.approx(history("run")[0]["val"]["loss"], 1e-4)


def test_states_do_not_grow_and_a_lost_history_comes_back_from_them(mxtrain):
    config = write_config(epochs=40, data={"batch_size": 37}, checkpoint={"every_epochs": 2}, health={})
    mxtrain("--config", config, "--run-dir", "run")
    assert Path("run/model-0040.state").stat().st_size < 1.05 * Path("run/model-0030.state").stat().st_size
    before = curve("run")
    Path("run/metrics.jsonl").write_text(Path("run/metrics.jsonl").read_text()[:1000])
    mxtrain(*RESUME, "--epochs", 41)
    assert curve("run")[:40] == before and len(history("run")) == 41


def test_the_closing_line_names_a_saved_epoch(mxtrain):
    config = write_config(checkpoint={"every_epochs": 3, "best": "val/loss"}, optimizer={"learning_rate": 0})
    assert "after epoch 3\n" in mxtrain("--config", config, "--run-dir", "run").stdout
    assert json.loads(Path("run/best.json").read_text())["epoch"] == 3


def test_run_json_says_how_the_run_ended_and_what_repeats_it(mxtrain):
    mxtrain("--config", write_config(), "--run-dir", "run", "--set", "seed=3", *interrupt(2), status=143)
    assert facts()["status"] == "stopped"
    mxtrain(*RESUME, "--set", "hooks=[]")
    assert facts()["status"] == "finished" and facts()["command"][0] == "mxtrain"
    mxtrain(*facts()["command"][1:], "--run-dir", "again")
    assert_same_weights(weights("run", 3), weights("again", 3))
    mxtrain("--config", write_config(optimizer={"learning_rate": 1e30}), "--run-dir", "wild", status=3)
    assert facts("wild")["status"] == "diverged"


@needs_mxnet
@needs_torch
@pytest.mark.parametrize(("first", "second"), [("mxnet", "torch"), ("torch", "mxnet")])
def test_a_run_keeps_its_backend_unless_told_and_its_optimizer_either_way(mxtrain, first, second):
    config = write_config(optimizer={"type": "adam", "learning_rate": 0.01}, schedule="cosine")
    mxtrain("--config", config, "--run-dir", "run", "--backend", first, *interrupt(7), status=143)
    shutil.copytree("run", "kept")
    assert "the run's own" in mxtrain("--config", config, "--run-dir", "kept", "--resume").stdout
    assert "afresh" not in mxtrain(*RESUME, "--backend", second).stderr
    assert (facts("kept")["backend"], facts()["backend"]) == (first, second)
    assert_same_weights(weights("kept", 3), weights("run", 3), 1e-4)


def test_fine_tuning_resumes_without_its_source_and_starts_again_from_it(mxtrain):
    mxtrain("--config", write_config(epochs=1), "--run-dir", "source")
    config = write_config(model=None, label_smoothing=0.1, finetune={"checkpoint": "source", "cut": "relu1"})
    mxtrain("--config", config, "--run-dir", "whole")
    mxtrain("--config", config, "--run-dir", "run", *interrupt(2), status=143)
    shutil.copytree("run", "damaged")
    next(Path("damaged").glob("*.params")).write_bytes(b"")
    mxtrain("--run-dir", "damaged", "--resume", "auto")
    assert_same_weights(weights("whole", 3), weights("damaged", 3))
    assert "another model" in mxtrain(*RESUME, "--set", "finetune.cut=relu2", status=2).stderr
    shutil.rmtree("source")
    mxtrain(*RESUME)
    assert_same_weights(weights("whole", 3), weights("run", 3))
