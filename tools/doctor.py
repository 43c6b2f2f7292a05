"""What is installed, what it can run on, and how to fix it."""

import argparse
import importlib.metadata
import platform

from mxbase.errors import InputError
from mxcompat import cuda, diagnosis, environment
from trainer import __version__

_PACKAGES = ("numpy", "opencv-python-headless", "tensorboardX", "tensorboard", "onnx", "onnxruntime")
_FEATURES = ("CUDA", "CUDNN", "NCCL", "MKLDNN", "OPENMP", "OPENCV", "DIST_KVSTORE")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def run(args: argparse.Namespace) -> int:
    facts = {
        "mxtrain": __version__,
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
    }
    facts |= {name: _version(name) for name in (*(cuda.installed_builds() or ["mxnet"]), *_PACKAGES)}
    facts["cores"] = f"{environment.usable_cores()} usable"
    cards = cuda.cards()
    facts |= {f"GPU {card.index}": f"{card.name}, compute capability {card.capability}" for card in cards}
    faults = diagnosis.installation_faults()
    try:
        from mxcompat.engine import mx
        from trainer.backends.mxnet import devices
    except InputError as error:
        faults = faults or [str(error)]
    else:
        features, visible = mx.runtime.Features(), devices.visible_gpus()
        facts["MXNet build"] = ", ".join(name for name in _FEATURES if features.is_enabled(name))
        facts["GPUs"] = f"{len(devices.usable_gpus(cards, visible))} usable"
        faults += diagnosis.gpu_faults(cards, devices.is_cuda_build(), visible)
    for name, fact in facts.items():
        print(f"{name:<24}{fact}")
    print("", *([f"problem: {fault}" for fault in faults] or ["No problems found."]), sep="\n")
    return 2 if faults else 0


def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "not installed"
