"""The size of a long run's report, and the time that `compare` takes over many long runs."""

import logging
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import yaml

from benchmarks.harness import Settings
from trainer import train

EPOCHS, RUNS = 200, 200


def run(settings: Settings) -> None:
    folder = _long_run(settings.scratch)
    page = settings.scratch / "report.html"
    print(f"\nreport on {EPOCHS} epochs of ResNet-20: {_timed('report', folder, '--out', page)}")
    print(f"  {page.stat().st_size / 1e6:.2f} MB")
    for number in range(RUNS):
        copy = settings.scratch / f"runs/{number}"
        copy.mkdir(parents=True)
        for name in ("run.json", "metrics.jsonl", "best.json", "health.jsonl"):
            shutil.copy(folder / name, copy)
        (copy / "config.yaml").write_text((folder / "config.yaml").read_text().replace("seed: 0", f"seed: {number}"))
    for _ in range(settings.rounds):
        print(f"compare on {RUNS} such runs: {_timed('compare', settings.scratch / 'runs')}")


def _long_run(scratch: Path) -> Path:
    """Few samples, but enough steps that every chart has as many points as a report ever draws."""
    generator = np.random.default_rng(0)
    for split, count in (("train", 4), ("val", 20)):
        np.savez(scratch / split, data=generator.standard_normal((count, 3, 32, 32), "f"), label=np.arange(count) % 10)
    sources = {split: {"type": "array", "path": f"{split}.npz"} for split in ("train", "val")}
    config = {
        "epochs": EPOCHS,
        "model": {"type": "resnet", "depth": 20},
        "data": {"root": str(scratch), "batch_size": 2, "num_classes": 10, **sources},
        "optimizer": {"type": "sgd", "learning_rate": 0.01},
        "monitor": {"scalar_steps": 1},
        "checkpoint": {"keep": 1},
    }
    (scratch / "long.yaml").write_text(yaml.safe_dump(config))
    logging.disable()
    return train(scratch / "long.yaml", run_dir=scratch / "long").folder


def _timed(*arguments: object) -> str:
    began, used = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run([sys.executable, "-m", "trainer", *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)
    used = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used
    return f"{time.perf_counter() - began:.2f} s, {used:.2f} s of CPU"
