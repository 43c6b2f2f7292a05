"""`from mxcompat.engine import mx` is the one way the project imports MXNet."""

import contextlib
import ctypes
import importlib
import os
from typing import Any

from mxbase.errors import InputError
from mxcompat import diagnosis


def _import_mxnet() -> Any:
    try:
        return importlib.import_module("mxnet")
    except (ImportError, OSError, AttributeError) as error:
        raise InputError(diagnosis.explain_import_failure(error)) from error


def _silence_engine_log() -> None:
    """MXNet's C++ side has no log level, and writes a line to `std::cerr` for every bind. Mark that stream as bad.

    Its errors still arrive, as exceptions, and an abort prints its reason through C's own stderr.
    """
    with contextlib.suppress(OSError):  # macOS has another C++ library, and keeps the lines
        library = ctypes.CDLL("libstdc++.so.6")
        stream = ctypes.POINTER(ctypes.c_ssize_t).in_dll(library, "_ZSt4cerr")
        state = ctypes.addressof(stream) + stream[-3]  # the C++ ABI keeps the virtual base's offset there
        library._ZNSt9basic_iosIcSt11char_traitsIcEE8setstateESt12_Ios_Iostate(ctypes.c_void_p(state), 1)


mx: Any = _import_mxnet()
if not os.environ.get("MXTRAIN_ENGINE_LOG"):
    _silence_engine_log()
