"""Readies the process whenever anyone imports MXNet, so that users' own `import mxnet` works and ours can wait."""

import importlib
import sys
from typing import Any


class _Preparation:
    """An import finder that finds nothing itself."""

    def find_spec(self, name: str, *_: Any) -> None:
        if name == "mxnet":
            from mxcompat import cuda, environment

            environment.apply_defaults()
            # MXNet 1.9.1 uses this alias, which NumPy 1.24 removed.
            vars(importlib.import_module("numpy")).setdefault("bool", bool)
            cuda.preload_libraries()
            cuda.avoid_fusion_on_old_drivers()


def install() -> None:
    sys.meta_path.insert(0, _Preparation())
