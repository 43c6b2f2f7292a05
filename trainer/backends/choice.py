"""Which backend executes a graph, and why. Choosing loads no framework."""

import importlib.util
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from mxbase.errors import InputError
from mxcompat import cuda, diagnosis
from trainer.backends.devices import device_numbers
from trainer.backends.interface import Backend

TITLES = {"mxnet": "MXNet", "torch": "PyTorch"}
_INSTALL = {
    "mxnet": diagnosis.MXNET_INSTALL,
    "torch": "run: pip install 'torch>=2.11' (the extra `torch` of mxtrain)",
}


class Choice(NamedTuple):
    name: str
    reason: str

    def __str__(self) -> str:
        return f"{TITLES[self.name]} ({self.reason})"


def choose_backend(asked: str = "auto", devices: str = "cpu") -> Backend:
    """For a command that asks nothing special of it."""
    return load_backend(choose(asked, devices).name)


def choose(
    asked: str = "auto", devices: str = "auto", needs: Mapping[str, str] | None = None, earlier: str | None = None
) -> Choice:
    """`needs` gives the one backend that can do each thing asked for, and `earlier` that of a run being resumed."""
    source = "as asked"
    if (asked := asked.strip().lower()) == "auto" and os.environ.get("MXTRAIN_BACKEND"):
        asked, source = os.environ["MXTRAIN_BACKEND"].strip().lower(), "from MXTRAIN_BACKEND"
    if asked not in ("auto", *TITLES):
        raise InputError(f"there is no backend {asked!r} ({source}); write auto, mxnet or torch")
    unable = {
        name: [f"{thing} needs {TITLES[only]}" for thing, only in (needs or {}).items() if only != name]
        for name in TITLES
    }
    if asked != "auto":
        if unable[asked]:
            raise InputError(f"{unable[asked][0]}; go without it, or change the backend")
        if not is_installed(asked):
            raise InputError(f"{TITLES[asked]} is not installed; {_INSTALL[asked]}")
        return Choice(asked, source)

    able = [name for name in TITLES if is_installed(name) and not unable[name]]
    if not able:
        why = [(unable[name] or [f"{TITLES[name]} is not installed, so {_INSTALL[name]}"])[0] for name in TITLES]
        raise InputError("; ".join(why))
    if able == ["torch"]:
        return Choice("torch", (unable["mxnet"] or ["MXNet is not installed"])[0])
    if "torch" in able and earlier == "torch":
        return Choice("torch", "the run's own")
    if "torch" in able and (obstacle := _obstacle_to_mxnet(devices)):
        return Choice("torch", obstacle)
    return Choice("mxnet", "the run's own" if earlier == "mxnet" else "the default")


def load_backend(name: str) -> Backend:
    if name == "torch":
        from trainer.backends.torch.backend import TorchBackend

        return TorchBackend()
    from trainer.backends.mxnet.backend import MxnetBackend

    return MxnetBackend()


def is_installed(name: str) -> bool:
    return _origin(name) is not None


def _origin(name: str) -> Path | None:
    """A stand-in for a package, or a mere folder of its name, has no file of its own."""
    spec = importlib.util.find_spec(name)
    return Path(spec.origin) if spec and spec.origin and spec.has_location else None


def _obstacle_to_mxnet(devices: str) -> str:
    """Why the installed MXNet cannot serve where PyTorch can."""
    if diagnosis.installation_faults():
        return "the installed MXNet is broken; see `mxtrain doctor`"
    if devices.startswith("cpu") or not _torch_has_cuda() or not (cards := cuda.cards()):
        return ""
    visible = [int(entry) for entry in re.findall(r"\b\d+\b", os.environ.get("CUDA_VISIBLE_DEVICES", ""))]
    cards = [card for index in visible for card in cards if card.index == index] or cards
    if devices == "auto":
        return f"MXNet has no kernels for the {cards[0].name}" if all(card.too_new for card in cards) else ""
    if new := [card for number, card in enumerate(cards) if card.too_new and number in device_numbers(devices)]:
        return f"MXNet has no kernels for the {new[0].name}"
    return "" if "mxnet-cu112" in cuda.installed_builds() else "MXNet's CPU build cannot use a GPU"


def _torch_has_cuda() -> bool:
    origin = _origin("torch")
    return bool(origin and re.search(r"^cuda\b.*= ['\"]", origin.with_name("version.py").read_text(), re.MULTILINE))
