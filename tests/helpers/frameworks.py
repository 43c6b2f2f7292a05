"""The frameworks as oracles. The suite also runs where one of them is not installed."""

import importlib
import importlib.util

import pytest

INSTALLED = [name for name in ("mxnet", "torch") if importlib.util.find_spec(name)]


class _Optional:
    """A module whose first use skips the test where it is missing."""

    def __init__(self, name, load):
        self._name, self._load = name, load

    def __getattr__(self, attribute):
        if attribute.startswith("_"):  # pytest looks at every global as it collects
            raise AttributeError(attribute)
        if self._name not in INSTALLED:
            pytest.skip(f"needs {self._name}")
        return getattr(self._load(), attribute)


mx = _Optional("mxnet", lambda: importlib.import_module("mxcompat.engine").mx)
torch = _Optional("torch", lambda: importlib.import_module("torch"))
needs_mxnet = pytest.mark.skipif("mxnet" not in INSTALLED, reason="needs mxnet")
needs_torch = pytest.mark.skipif("torch" not in INSTALLED, reason="needs torch")
