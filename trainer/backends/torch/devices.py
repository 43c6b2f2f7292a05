"""The devices that PyTorch can use here."""

import os

import torch

from mxbase.errors import InputError
from trainer.backends.devices import Device, device_numbers
from trainer.distributed.cluster import Placement


def torch_device(device: Device) -> torch.device:
    """`cpu:0` and `cpu:1` are the same memory, and differ only in the process that computes."""
    return torch.device("cuda", device.number) if device.kind == "gpu" else torch.device("cpu")


def visible_gpus() -> int:
    os.environ.setdefault("CUDA_DEVICE_ORDER", "PCI_BUS_ID")  # as nvidia-smi numbers them
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def choose_devices(text: str, placement: Placement) -> list[Device]:
    """The devices that `devices` names. Workers on one machine share its GPUs out among themselves."""
    if text.startswith("cpu"):
        return [Device("cpu", number) for number in device_numbers(text)]
    usable = range(visible_gpus())
    numbers = list(usable) if text == "auto" else device_numbers(text)
    if missing := [number for number in numbers if number not in usable]:
        why = f"the usable GPUs are {', '.join(map(str, usable))}" if usable else why_no_gpu()
        raise InputError(f"gpu:{missing[0]} cannot be used: {why}\nTo train on the CPU, pass --devices cpu")
    share = numbers[placement.local_rank % len(numbers) :: placement.local_workers] if numbers else []
    return [Device("gpu", number) for number in share] or [Device("cpu")]


def why_no_gpu() -> str:
    if torch.version.cuda or torch.version.hip:
        return f"PyTorch {torch.__version__} finds no GPU; check the driver with nvidia-smi, and CUDA_VISIBLE_DEVICES"
    return f"PyTorch {torch.__version__} is a build for the CPU; with a GPU, install one for CUDA from pytorch.org"
