"""What each change does to a CIFAR-10 config, scored on a split of the training set. The test set is never opened.

python -m benchmarks.recipe data/cifar10/train.rec
"""

import argparse
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.command import last_epoch, overrides, train
from benchmarks.training import copy_some
from mxcompat.environment import usable_cores

CHANGES = (
    "seed=0",
    "seed=1",
    "weight_averaging={}",
    "augment.cutout=8",
    "augment.mixup=0.2",
    "optimizer.type=sgd",
    "label_smoothing=0",
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("records", type=Path, help="train.rec, from `mxtrain prepare cifar10`")
    parser.add_argument("--config", default="cifar_resnet.yaml", help="a packaged config, or an absolute path")
    parser.add_argument("--samples", type=int, default=5000, help="how many to use, of which a fifth is held out")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="for every run; repeatable")
    parser.add_argument("--changes", nargs="+", default=CHANGES, metavar="KEY=VALUE", help="a run for each")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(usable_cores()) as pool:
        folder = Path(scratch)
        copy_some(args.records, args.samples, folder / "train.rec")
        split = ["data.dataset=null", "data.root=.", "data.val=null", "data.val_split=0.2", "data.val_split_seed=0"]

        def accuracy(change: str) -> float:
            run = train(["--config", args.config, *overrides(*split, *args.set, change)], folder, OMP_NUM_THREADS="1")
            return float(last_epoch(run)["val"]["accuracy"])

        for change, figure in zip(args.changes, pool.map(accuracy, args.changes), strict=True):
            print(f"{change:<32}accuracy {figure:.3f}", flush=True)


if __name__ == "__main__":
    main()
