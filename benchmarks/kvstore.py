"""What summing gradients adds to a ResNet-20 step. The batch is tiny, so that the difference stands out."""

import statistics
import tempfile
from pathlib import Path

from benchmarks.command import MXTRAIN, last_rate, overrides, start, train
from benchmarks.harness import Settings, compare
from benchmarks.training import RESNET, short_run

BATCH = 4


def run(settings: Settings) -> None:
    folder = settings.scratch
    training = short_run(settings, RESNET.config, RESNET.dataset, settings.steps(80) * BATCH, 2 * BATCH)
    training += ["--backend", "mxnet"]
    training += overrides(f"data.batch_size={BATCH}", "monitor.enabled=false", "health.enabled=false")

    def together(*arguments: object) -> float:
        return 1000 * 2 * BATCH / last_rate(train(list(arguments), folder, OMP_NUM_THREADS="1"))

    def apart() -> float:
        folders = [Path(tempfile.mkdtemp(dir=folder)) for _ in range(2)]
        for process in [start([*MXTRAIN, *training, "--run-dir", own], folder, OMP_NUM_THREADS="1") for own in folders]:
            process.communicate()
        return statistics.mean(1000 * BATCH / last_rate(own) for own in folders)

    contenders = {
        "two unconnected runs": apart,
        "cpu:0,1, local": lambda: together(*training, "--devices", "cpu:0,1", "--set", f"data.batch_size={2 * BATCH}"),
        "two workers, dist_sync": lambda: together("launch", "--workers", 2, "--", *training),
    }
    compare(f"A ResNet-20 step of {BATCH} images on each of two cores", "ms", contenders, settings.rounds)
