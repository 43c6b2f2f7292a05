"""Which devices a run uses, and how many threads each of them gets."""

import logging
import os
import re
from collections.abc import Sequence
from typing import Any

from mxbase.errors import InputError
from mxcompat import cuda, diagnosis, environment
from mxcompat.engine import mx
from mxcompat.threads import set_threads

log = logging.getLogger("mxtrain")
MAX_DEVICES = 64
# Below this much forward work for each thread in a step, waking threads costs more than they save.
FLOPS_PER_THREAD = 20_000_000


def check_devices_text(text: str) -> str:
    """The text in its one spelling, if it names devices."""
    text = text.lower().replace(" ", "")
    if not re.fullmatch(r"auto|(cpu|gpu)(:\d{1,3}(,\d{1,3})*)?", text):
        raise ValueError("write auto, cpu, cpu:0,1 or gpu:0,1,2,3")
    numbers = _numbers(text)
    if len(set(numbers)) < len(numbers) or len(numbers) > MAX_DEVICES:
        raise ValueError(f"name each device once, and at most {MAX_DEVICES}")
    return text


def choose_devices(text: str, local_rank: int = 0, local_workers: int = 1) -> list[Any]:
    """The contexts that `devices` names. Workers on one machine share its GPUs out among themselves."""
    if faults := diagnosis.installation_faults():
        raise InputError("\n".join(faults))
    if text.startswith("cpu"):
        return [mx.cpu(number) for number in _numbers(text)]
    cards, count = cuda.cards(), visible_gpus()
    faults = diagnosis.gpu_faults(cards, is_cuda_build(), count)
    usable = usable_gpus(cards, count)
    numbers = usable if text == "auto" else _numbers(text)
    if missing := [number for number in numbers if number not in usable]:
        if not (faults or is_cuda_build()):
            faults = [f"the CPU build of MXNet is installed and no GPU was found; with a GPU, {diagnosis.GPU_INSTALL}"]
        why = "; ".join(faults) or f"the usable GPUs are {', '.join(map(str, usable))}"
        raise InputError(f"gpu:{missing[0]} cannot be used: {why}\nTo train on the CPU, pass --devices cpu")
    if text == "auto":
        for fault in faults:
            log.warning(fault)
    share = numbers[local_rank % len(numbers) :: local_workers] if numbers else []
    return [mx.gpu(number) for number in share] or [mx.cpu()]


def is_cuda_build() -> bool:
    """Whether the MXNet that loaded can use GPUs."""
    return bool(mx.runtime.Features().is_enabled("CUDA"))


def visible_gpus() -> int:
    """How many GPUs MXNet sees. Without a working driver it raises where it should say none."""
    try:
        return int(mx.context.num_gpus())
    except mx.MXNetError:
        return 0


def usable_gpus(cards: Sequence[cuda.Card], count: int) -> list[int]:
    """MXNet's numbers for the visible GPUs that it has kernels for."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES", "").replace(" ", "").split(",")
    physical = [int(entry) for entry in listed] if all(entry.isdigit() for entry in listed) else range(count)
    too_new = {card.index for card in cards if card.too_new}
    return [number for number, index in enumerate(physical[:count]) if index not in too_new]


def split_batch(batch_size: int, devices: int) -> list[int]:
    """Each device's rows. MXNet's own rounding leaves a device empty for some splits, such as 6 over 4."""
    if batch_size < devices:
        raise InputError(f"a batch of {batch_size} cannot be split over {devices} devices; raise it, or use fewer")
    return [batch_size // devices + (device < batch_size % devices) for device in range(devices)]


def thread_rule(step_flops: int, cores: int, devices: int) -> int:
    """Threads for each CPU device. It is a rule and not a timing, because the count decides how sums round."""
    return max(1, min(cores // devices, step_flops // devices // FLOPS_PER_THREAD))


def choose_threads(devices: Sequence[Any], step_flops: int, local_workers: int) -> int:
    """Apply the rule, unless the user set `OMP_NUM_THREADS`, and return the count in effect."""
    if environment.user_set_threads() or devices[0].device_type != "cpu":
        return int(first) if (first := os.environ["OMP_NUM_THREADS"].split(",")[0].strip()).isdigit() else 1
    cores = environment.usable_cores()
    if cores * local_workers > (os.cpu_count() or 1):  # the workers are not pinned to cores of their own
        cores //= local_workers
    threads = thread_rule(step_flops, cores, len(devices))
    set_threads(devices, threads)
    return threads


def _numbers(text: str) -> list[int]:
    return [int(number) for number in (text.partition(":")[2] or "0").split(",")]
