"""Which backend `auto` takes, on machines that are stood in for."""

import pytest

from mxbase.errors import InputError
from mxcompat import cuda, diagnosis
from trainer.backends import choice

A100, H100 = cuda.Card(0, "A100", 8.0), cuda.Card(1, "H100", 9.0)


@pytest.fixture
def machine(monkeypatch):
    def make(installed=("mxnet", "torch"), cards=(), build="mxnet-cu112", torch_cuda=True):
        monkeypatch.delenv("MXTRAIN_BACKEND", raising=False)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(choice, "is_installed", installed.__contains__)
        monkeypatch.setattr(choice, "_torch_has_cuda", lambda: torch_cuda)
        monkeypatch.setattr(cuda, "cards", lambda: list(cards))
        monkeypatch.setattr(cuda, "installed_builds", lambda: [build])
        monkeypatch.setattr(diagnosis, "installation_faults", list)

    return make


@pytest.mark.parametrize(
    ("facts", "wishes", "name", "reason"),
    [
        ({}, {}, "mxnet", "default"),
        ({"installed": ["torch"]}, {"earlier": "mxnet"}, "torch", "not installed"),
        ({"installed": ["mxnet"]}, {"earlier": "torch"}, "mxnet", "default"),
        ({}, {"earlier": "torch"}, "torch", "run's own"),
        ({}, {"needs": {"bfloat16": "torch"}}, "torch", "bfloat16 needs PyTorch"),
        ({"cards": [H100]}, {}, "torch", "no kernels for the H100"),
        ({"cards": [H100]}, {"devices": "cpu"}, "mxnet", "default"),
        ({"cards": [H100], "torch_cuda": False}, {}, "mxnet", "default"),
        ({"cards": [A100, H100]}, {}, "mxnet", "default"),
        ({"cards": [A100, H100]}, {"devices": "gpu:0,1"}, "torch", "H100"),
        ({"cards": [A100], "build": "mxnet"}, {"devices": "gpu:0"}, "torch", "CPU build"),
    ],
)
def test_auto(machine, facts, wishes, name, reason):
    machine(**facts)
    chosen = choice.choose(**wishes)
    assert chosen.name == name and reason in chosen.reason


@pytest.mark.parametrize(
    ("installed", "wishes", "message"),
    [
        (["mxnet"], {"asked": "torch"}, "pip install 'torch"),
        (["mxnet"], {"needs": {"bfloat16": "torch"}}, "bfloat16 needs PyTorch; PyTorch is not installed"),
        (["torch"], {"needs": {"dist_async": "mxnet"}}, "dist_async needs MXNet"),
        (["mxnet", "torch"], {"asked": "torch", "needs": {"dist_async": "mxnet"}}, "dist_async needs MXNet"),
        (["mxnet"], {"asked": "jax"}, "auto, mxnet or torch"),
    ],
)
def test_what_cannot_be_served_says_why(machine, installed, wishes, message):
    machine(installed)
    with pytest.raises(InputError, match=message):
        choice.choose(**wishes)
