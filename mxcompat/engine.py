"""`from mxcompat.engine import mx` is the one way the project imports MXNet."""

import importlib
import sys
from typing import Any

from mxbase.errors import InputError
from mxcompat import diagnosis, engine_log, environment


def _import_mxnet() -> Any:
    environment.apply_defaults()  # a script may have imported MXNet first; some are read only as it binds
    # Where scikit-learn is installed, MXNet imports it for a base class of `FeedForward`, which doubles the wait.
    hidden: dict[str, Any] = {name: None for name in ("sklearn",) if name not in sys.modules}
    sys.modules.update(hidden)
    try:
        return importlib.import_module("mxnet")
    except (ImportError, OSError, AttributeError) as error:
        raise InputError(diagnosis.explain_import_failure(error)) from error
    finally:
        for name in hidden:
            del sys.modules[name]


mx: Any = _import_mxnet()
if "torch" not in sys.modules:
    engine_log.silence()
