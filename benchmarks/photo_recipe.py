"""The accuracy and time of `mxtrain --data FOLDER`, beside a logistic regression on the frozen features.

python -m benchmarks.photo_recipe ants-bees
python -m benchmarks.photo_recipe cifar10 --per-class 100 --val-per-class 100 --seeds 0
"""

import argparse
import json
import os
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.command import MXTRAIN, output_of

# The fitted head alone: one epoch in which nothing moves.
FROZEN = ("epochs=1", "finetune.freeze=['*']", "optimizer.learning_rate=0", "monitor.enabled=false")


def sample_of(folder: Path, target: Path, train: int, val: int) -> Path:
    """Links to a seeded sample of each class of `train/`, and of `val/` or `test/`."""
    held_out = folder / "val" if (folder / "val").is_dir() else folder / "test"
    for split, name, count in ((folder / "train", "train", train), (held_out, "val", val)):
        for files in (sorted(each.iterdir()) for each in sorted(split.iterdir()) if each.is_dir()):
            (place := target / name / files[0].parent.name).mkdir(parents=True)
            for index in np.random.default_rng(0).permutation(len(files))[:count]:
                (place / files[index].name).symlink_to(files[index])
    return target


def measure(title: str, data: Path, scratch: Path, *settings: str) -> float:
    """Train, and print and return the last epoch's accuracy. The best epoch's would be chosen on what it reports."""
    run = Path(tempfile.mkdtemp(dir=scratch))
    flags = [part for setting in settings for part in ("--set", setting)]
    threads = {name: value for name, value in os.environ.items() if name == "OMP_NUM_THREADS"}
    began, before = time.monotonic(), sum(os.times()[2:4])
    output_of([*MXTRAIN, "--data", data, "--run-dir", run, *flags], scratch, **threads)
    seconds, used = time.monotonic() - began, sum(os.times()[2:4]) - before
    accuracy = float(json.loads((run / "metrics.jsonl").read_text().splitlines()[-1])["val"]["accuracy"])
    print(f"{title:<24}accuracy {accuracy:.4f} in {seconds:.0f} s ({used:.0f} s of CPU)", flush=True)
    return accuracy


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with train/CLASS/, and val/ or test/")
    parser.add_argument("--backends", nargs="+", default=["mxnet", "torch"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--per-class", type=int, help="train on this many images of each class")
    parser.add_argument("--val-per-class", type=int, default=100, help="with --per-class, validate on this many")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        data, scratch = arguments.folder.absolute(), Path(name)
        if arguments.per_class:
            data = sample_of(data, scratch / "sample", arguments.per_class, arguments.val_per_class)
        measure("frozen features", data, scratch, f"backend={arguments.backends[0]}", *FROZEN)
        for backend in arguments.backends:
            scores = [
                measure(f"{backend}, seed {seed}", data, scratch, f"backend={backend}", f"seed={seed}")
                for seed in arguments.seeds
            ]
            print(f"{backend + ', mean':<24}accuracy {statistics.mean(scores):.4f}", flush=True)


if __name__ == "__main__":
    main()
