"""Tiny data, configs and readers that the training tests share."""

import json
from pathlib import Path

import numpy as np
import yaml

import trainer
from tests.helpers.frameworks import INSTALLED, mx

PLAIN = {"type": "lenet", "widths": [4], "hidden": [8]}
NOISY = {**PLAIN, "batch_norm": True, "dropout": 0.3}

# Signals its own process at a chosen moment, once, and counts updates across resumes.
HOOKS = """
import os
import signal
from pathlib import Path

from trainer.monitor import Hook


class Interrupt(Hook):
    def __init__(self, steps=(), name="SIGTERM", moment="after_update"):
        self.steps, self.signal, self.updates = steps, getattr(signal, name), 0
        self.moment = moment

    def fire(self, moment, event):
        marker = event.run.folder / f"fired-{event.step}"
        if moment == self.moment and event.step in self.steps and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), self.signal)

    def after_update(self, event):
        self.updates += 1
        self.fire("after_update", event)

    def on_validation_batch(self, event):
        self.fire("validation", event)

    def on_epoch_end(self, event):
        self.fire("epoch_end", event)

    def on_end(self, event):
        (event.run.folder / "updates.txt").write_text(str(self.updates))

    def state_dict(self):
        return {"updates": self.updates}

    def load_state_dict(self, state):
        self.updates = state["updates"]
"""

# It yields NumPy arrays, and so needs no MXNet.
USER_ITERATOR = """
import numpy as np


class Slices:
    def __init__(self, batch_size, path="train.npz"):
        self.arrays, self.size = dict(np.load(path)), batch_size
        self.provide_data = [("data", (batch_size, 1, 8, 8))]
        self.provide_label = [("softmax_label", (batch_size,))]

    def reset(self):
        self.order = np.random.permutation(len(self.arrays["label"]))

    def next(self):
        rows, self.order = self.order[: self.size], self.order[self.size :]
        if not len(rows):
            raise StopIteration
        return {"data": self.arrays["data"][rows], "softmax_label": self.arrays["label"][rows]}
"""


def samples(count, seed):
    random = np.random.default_rng(seed)
    labels = np.arange(count) % 3
    random.shuffle(labels)
    return (random.normal(size=(count, 1, 8, 8)) + labels[:, None, None, None] * 0.5).astype(np.float32), labels


def write_config(name="tiny.yaml", **sections):
    """A config of 5 steps an epoch, the last of them not full, with its data and hooks beside it."""
    for split, count in (("train", 37), ("val", 13)):
        if not Path(f"{split}.npz").exists():
            data, label = samples(count, count)
            np.savez(split, data=data, label=label)
    Path("hooks.py").write_text(HOOKS)
    data = {
        "batch_size": 8,
        "train": {"type": "array", "path": "train.npz"},
        "val": {"type": "array", "path": "val.npz"},
        **sections.pop("data", {}),
    }
    quiet = {"monitor": {"enabled": False}, "health": {"enabled": False}}
    Path(name).write_text(yaml.safe_dump({"epochs": 3, "model": PLAIN, "data": data, **quiet, **sections}))
    return name


def interrupt(*steps, **options):
    return ["--set", f"hooks=[{json.dumps({'type': 'hooks.py:Interrupt', 'steps': steps, **options})}]"]


def weights(folder, epoch):
    """As stock MXNet loads them, where it is installed."""
    if "mxnet" not in INSTALLED:
        return {name: np.array(values) for name, values in trainer.read_weights(folder, epoch=epoch).items()}
    _, arg_params, aux_params = mx.model.load_checkpoint(f"{folder}/model", epoch)
    return {name: array.asnumpy() for name, array in {**arg_params, **aux_params}.items()}


def assert_same_weights(first, second, tolerance=0):
    assert first.keys() == second.keys()
    for name in first:
        assert np.isfinite(first[name]).all()
        np.testing.assert_allclose(first[name], second[name], rtol=0, atol=tolerance, err_msg=name)


def history(folder):
    return [json.loads(line) for line in Path(folder, "metrics.jsonl").read_text().splitlines()]


def curve(folder):
    """The history without its timings."""
    return [{key: value for key, value in row.items() if "second" not in key} for row in history(folder)]


def saved_epochs(folder):
    return sorted(int(path.stem[-4:]) for path in Path(folder).glob("model-*.params"))
