"""The checkpoint commands on real run folders, which supply preprocessing, class names and validation data."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

import trainer
from iterators.records.recordio import writing_records

rng = np.random.default_rng(0)
NAMES = ["cat", "dog", "猫"]


def train(mxtrain, model, source, **rest):
    """Two epochs into `run`. Returns each epoch's validation figures."""
    data = {"root": "data", "batch_size": 4, "train": source, "val": source}
    config = {"epochs": 2, "model": model, "data": data, "monitor": {"enabled": False}, "health": {"enabled": False}}
    Path("c.yaml").write_text(yaml.safe_dump(config | {"optimizer": {"learning_rate": 0.01}} | rest))
    mxtrain("--config", "c.yaml", "--run-dir", "run")
    return [json.loads(line)["val"] for line in Path("run/metrics.jsonl").read_text().splitlines()]


def evaluated(mxtrain, *arguments):
    return json.loads(mxtrain("evaluate", "run", *arguments, "--json").stdout)


def save_images(count=10, size=(12, 12)):
    pixels, labels = rng.integers(0, 256, (count, *size, 3), np.uint8), np.arange(count) % 3
    files = [Path("data/images", NAMES[label], f"{number}.png") for number, label in enumerate(labels)]
    for file, image in zip(files, pixels, strict=True):
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(file)
    return pixels, labels, files


@pytest.mark.parametrize("kind", ["array", "image_record"])
def test_a_classifier_scores_as_it_did_in_training(mxtrain, kind):
    pixels, labels, files = save_images()
    np.savez("data/all.npz", data=pixels, label=labels)
    with writing_records(Path("data/all.rec")) as records:
        for number, file in enumerate(files):
            records.write(number, [labels[number]], file.read_bytes())
    source = {"type": kind, **({"path": "all.npz"} if kind == "array" else {"path_imgrec": "all.rec"})}
    source |= {"data_shape": [3, 10, 10], "mean": [120, 110, 100], "std": 60, "class_names": NAMES}
    history = train(mxtrain, {"type": "mlp", "batch_norm": True}, source)

    assert evaluated(mxtrain) == history[1] != history[0] == evaluated(mxtrain, "--epoch", 1)
    best = json.loads(Path("run/best.json").read_text())["epoch"]
    assert evaluated(mxtrain, "--epoch", "best") == history[best - 1]
    for data in ("data/images", "data/all.rec", "data/all.npz"):
        assert evaluated(mxtrain, data) == pytest.approx(history[1], abs=1e-5)
    guesses = [each.names[0] for each in trainer.predict("run", files)]
    assert (
        np.mean([guess == file.parent.name for guess, file in zip(guesses, files, strict=True)])
        == history[1]["accuracy"]
    )
    assert "?" not in mxtrain("layers", "run").stdout
    assert "batch x 3 x 10 x 10" in mxtrain("export", "run", "--out", "a.onnx").stdout

    shutil.move("data", "moved")
    assert "--root" in mxtrain("evaluate", "run", status=2).stderr
    assert evaluated(mxtrain, "--root", "moved") == history[1]


def test_float_arrays_get_the_runs_normalisation_and_damage_is_caught(mxtrain):
    Path("data").mkdir()
    np.savez("data/all.npz", x=rng.normal(5, 2, (10, 6)), y=np.arange(10) % 2)
    source = {"type": "array", "path": "all.npz", "mean": 5, "std": 2, "inputs": {"data": "x"}}
    history = train(mxtrain, "mlp", source | {"labels": {"softmax_label": "y"}})
    assert evaluated(mxtrain, "data/all.npz") == pytest.approx(history[1], abs=1e-5)

    content = bytearray(Path("run/model-0002.params").read_bytes())
    content[200] ^= 1
    Path("run/model-0002.params").write_bytes(content)
    for command in (["evaluate"], ["predict", "data/all.npz"], ["dump", "--out", "a.npz"], ["diff", "run"]):
        assert "checksum" in mxtrain(command[0], "run", *command[1:], status=2).stderr
    assert "checksum" in mxtrain("inspect", "run").stderr


def test_segmentation_with_a_stride_scores_as_it_did_in_training(mxtrain):
    _, _, files = save_images(count=5, size=(18, 22))
    for number in range(5):
        Image.fromarray(rng.integers(0, 4, (18, 22), np.uint8)).save(f"data/{number}.png")
    rows = [f"{file.relative_to('data')}\t{number}.png\n" for number, file in enumerate(files)]
    Path("data/all.lst").write_text("".join(rows), encoding="utf-8")
    source = {
        "type": "segmentation",
        "path_list": "all.lst",
        "ignore_label": 3,
        "mask_stride": 2,
        "mean": 120,
        "std": 60,
    }
    model = {"type": "fcn", "widths": [2] * 5, "convs": 1}
    history = train(mxtrain, model, source, metrics=["pixel_accuracy", "mean_iou"])

    assert evaluated(mxtrain) == history[1] == evaluated(mxtrain, "data/all.lst")
    Path("two.lst").write_text("".join(rows[:2]), encoding="utf-8")
    assert evaluated(mxtrain, "two.lst")["samples"] == 2
    rows = json.loads(mxtrain("predict", "run", "data/all.lst", "--json").stdout)
    assert [Image.open(row["mask"]).size for row in rows] == [(22, 18)] * 5
