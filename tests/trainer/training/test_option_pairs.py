"""Every pair of training options, on convolutional networks with validation, stopped and resumed."""

import itertools
import random
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import trainer
from tests.helpers.records import write_records
from tests.helpers.runs import assert_same_weights, curve, history, interrupt, samples, weights, write_config

NORMALISED = {"data_shape": [1, 8, 8], "mean": 100, "std": 40}
RECORDS = {"type": "image_record", "path_imgrec": "train.rec", **NORMALISED}
CROPPED = {"pad": 1, "rand_crop": True, "rand_mirror": True}
# Sixteen channels and more, so that MKLDNN keeps the weights in layouts of its own.
OPTIONS = {
    "model": [{"type": "resnet", "depth": 8}, {"type": "lenet", "widths": [16, 16], "hidden": [8], "dropout": 0.2}],
    "source": [
        {"train": {"type": "array", "path": "train.npz", **CROPPED}},
        {"train": RECORDS | CROPPED, "val": RECORDS},
        {"train": RECORDS | {"cache": True}, "val": None, "val_split": 0.2},
        {"train": {"type": "image_folder", "path": "photos", **NORMALISED}, "val": None, "val_split": 0.2},
    ],
    "devices": ["cpu", "cpu:0,1"],
    "optimizer": [{"type": "nag", "momentum": 0.9, "wd": 1e-3}, {"type": "adamw", "wd": 0.1}],
    "clip_gradient": [None, 0.05],
    "schedule": ["constant", {"type": "cosine", "warmup_epochs": 0.5}],
    "accumulate": [1, 2],
    "weight_averaging": [None, {"every_steps": 2}],
    "label_smoothing": [0, 0.1],
    "augment": [{}, {"cutout": 2, "mixup": 0.2}],
    "loss_scale": [None, 64],
    "finetune": [None, {"checkpoint": "start", "freeze": ["*conv1*"], "lr_scale": {"fc*": 2}, "reinitialize": "fc*"}],
    "prefetch": [0, 2],
    "metrics": [["accuracy"], ["f1", "roc_auc", {"type": "top_k_accuracy", "top_k": 2}]],
    "early_stopping": [None, {"patience": 5}],
    "checkpoint": [{}, {"every_steps": 2, "keep": 1, "every_epochs": 2}],
    "monitor": [{"enabled": False}, {"every_steps": 2}],
    "health": [{"enabled": False}, {}],
}


def pairs_in(case):
    return set(itertools.combinations(case.items(), 2))


def covering_cases():
    """Each case is the best of some seeded draws, until no pair of values is left."""
    values = [(key, index) for key, choices in OPTIONS.items() for index in range(len(choices))]
    left = {pair for pair in itertools.combinations(values, 2) if pair[0][0] != pair[1][0]}
    generator, cases = random.Random(0), []
    while left:
        draws = ({key: generator.randrange(len(choices)) for key, choices in OPTIONS.items()} for _ in range(200))
        cases.append(max(draws, key=lambda case: len(pairs_in(case) & left)))
        left -= pairs_in(cases[-1])
    return cases


def write_images():
    data, labels = samples(37, 37)
    pixels = np.clip(data[:, 0] * 40 + 100, 0, 255).astype(np.uint8)
    write_records(pixels[..., None], labels, "train.rec")
    for number, (image, label) in enumerate(zip(pixels, labels, strict=True)):
        Path(f"photos/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(f"photos/{label}/{number}.png")


@pytest.mark.parametrize("case", covering_cases(), ids=lambda case: "".join(map(str, case.values())))
def test_options_train_together_and_resume_bit_for_bit(mxtrain, backend, case):
    chosen = {key: OPTIONS[key][index] for key, index in case.items()}
    write_images()
    if chosen["finetune"]:
        mxtrain("--config", write_config(model=chosen["model"], epochs=1), "--run-dir", "start")
    data = {**chosen.pop("source"), "prefetch": chosen.pop("prefetch")}
    optimizer = {**chosen.pop("optimizer"), "clip_gradient": chosen.pop("clip_gradient")}
    config = write_config(epochs=2, data=data, optimizer=optimizer, **chosen)

    assert "incomplete" not in mxtrain("--config", config, "--run-dir", "whole").stderr
    mxtrain("--config", config, "--run-dir", "parts", *interrupt(3), status=143)
    mxtrain("--run-dir", "parts", "--resume")
    assert_same_weights(weights("whole", 2), weights("parts", 2))
    assert curve("whole") == curve("parts")
    assert trainer.evaluate("whole")["loss"] == pytest.approx(history("whole")[-1]["val"]["loss"], 1e-4)
