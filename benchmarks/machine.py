"""What a figure was measured on. The instruction set decides which kernels run, and so which side wins."""

import importlib.metadata
import importlib.util
import platform
from pathlib import Path

from mxcompat.environment import usable_cores


def _processor(field: str) -> str:
    file = Path("/proc/cpuinfo")
    lines = file.read_text().splitlines() if file.exists() else []
    return next((line.partition(":")[2].strip() for line in lines if line.startswith(field)), "")


def instruction_set() -> str:
    """The widest that the processor has."""
    flags = _processor("flags").split()
    return "AVX-512" if "avx512bw" in flags else "AVX2" if "avx2" in flags else platform.machine()


def has_bfloat16() -> bool:
    return not {"avx512_bf16", "amx_bf16"}.isdisjoint(_processor("flags").split())


def is_installed(framework: str) -> bool:
    return importlib.util.find_spec(framework) is not None


def description() -> str:
    installed = importlib.metadata.distributions()
    versions = {
        f"{each.name} {each.version}" for each in installed if each.name.startswith("mxnet") or each.name == "torch"
    }
    processor = f"{_processor('model name') or platform.processor()}, {usable_cores()} cores"
    kernels = f"{instruction_set()} {'with' if has_bfloat16() else 'without'} bfloat16"
    return "; ".join([processor, kernels, f"Python {platform.python_version()}", *sorted(versions)])
