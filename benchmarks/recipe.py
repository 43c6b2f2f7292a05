"""What each recipe option does to `cifar_resnet.yaml`, on a split of CIFAR-10's training set alone.

python -m benchmarks.recipe data/cifar10/train.rec
"""

import argparse
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import trainer
from benchmarks.command import MXTRAIN, output_of
from iterators.records.record_set import RecordSet
from mxcompat.environment import usable_cores

HELD_OUT = 10_000
CHANGES = (
    "seed=0",
    "seed=1",
    "weight_averaging={}",
    "augment.cutout=8",
    "augment.mixup=0.2",
    "model.zero_init_gamma=true",
    "optimizer.type=sgd",
    "label_smoothing=0",
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("records", type=Path, help="train.rec, from `mxtrain prepare cifar10`")
    parser.add_argument("--samples", type=int, default=4000, help="how many to train on")
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--changes", nargs="+", default=CHANGES, metavar="KEY=VALUE", help="a run for each")
    arguments = parser.parse_args()
    records = RecordSet([arguments.records])
    held_out, rest = np.split(np.random.default_rng(0).permutation(len(records)), [HELD_OUT])
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(usable_cores()) as pool:
        folder = Path(scratch)
        (folder / "train.rec").write_bytes(records.copy(rest[: arguments.samples]))
        (folder / "held_out.rec").write_bytes(records.copy(held_out))
        # Only the last epoch counts, so none is validated.
        common = ["data.dataset=null", "data.root=.", "data.val=null", f"epochs={arguments.epochs}"]

        def train(change: str) -> Path:
            run = Path(tempfile.mkdtemp(dir=folder))
            flags = [part for setting in (*common, change) for part in ("--set", setting)]
            output_of(
                [*MXTRAIN, "--config", "cifar_resnet.yaml", "--run-dir", run, *flags], folder, OMP_NUM_THREADS="1"
            )
            return run

        for change, run in zip(arguments.changes, list(pool.map(train, arguments.changes)), strict=True):
            scores = trainer.evaluate(run, folder / "held_out.rec")
            print(f"{change:<32}accuracy {scores['accuracy']:.3f}", flush=True)


if __name__ == "__main__":
    main()
