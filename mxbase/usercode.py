"""Loads `file.py:name` by path, so that users' folders may share names with ours."""

import contextlib
import hashlib
import importlib.util
import inspect
import sys
import traceback
import types
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from mxbase.errors import InputError, did_you_mean
from mxbase.files import user_path


def is_reference(text: str) -> bool:
    """Whether `text` has the form `file.py:name`."""
    return text.rpartition(":")[0].strip().endswith(".py")


def load_reference(reference: str) -> Any:
    """The object that `file.py:name` names. The file may import its neighbours, plainly or relatively."""
    file, _, name = (part.strip() for part in reference.rpartition(":"))
    path = user_path(file).resolve()
    if not path.is_file():
        raise InputError(f"{reference}: there is no file {path}; the path is relative to the working directory")
    with blaming(reference):
        module = _import_file(path)
    if not hasattr(module, name):
        raise InputError(f"{file} defines no {name}{did_you_mean(name, vars(module))}")
    return getattr(module, name)


def call_with_options(
    reference: str, function: Callable[..., Any], options: Mapping[str, Any], offered: Mapping[str, Any]
) -> Any:
    """Call a user's function or class with `options`, plus those of `offered` that it names as parameters."""
    parameters = inspect.signature(function).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        for key in options:
            if key not in parameters:
                raise InputError(f"{key} is not an option of {reference}{did_you_mean(key, parameters)}")
    with blaming(reference):
        return function(**{**{key: value for key, value in offered.items() if key in parameters}, **options})


@contextlib.contextmanager
def blaming(reference: str) -> Iterator[None]:
    """Turn a failure inside users' code into a message with their file and line."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        path = user_path(reference.rpartition(":")[0].strip()).resolve()
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        place = f"{reference} (line {lines[-1]})" if lines else reference
        raise InputError(f"{place} raised {type(error).__name__}: {error}") from error


def _import_file(path: Path) -> types.ModuleType:
    package = "_mxtrain_user_" + hashlib.sha256(bytes(path.parent)).hexdigest()[:12]
    name = f"{package}.{path.stem}"
    if name not in sys.modules:
        sys.modules.setdefault(package, types.ModuleType(package)).__path__ = [str(path.parent)]
        # Last on the path, so that a neighbour never shadows an installed package.
        sys.path += [folder for folder in (str(path.parent), str(Path.cwd())) if folder not in sys.path]
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
