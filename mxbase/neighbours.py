"""Lets a user's file import those beside it, also where they are named as ours are, or as another user folder's."""

import contextlib
import importlib.machinery
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

_HOME = Path(__file__).resolve().parents[1]
_OURS = ("symbols", "iterators", "tools", "configs")  # MXNet's own examples have folders of these names
_folders: dict[str, None] = {}  # those that were put on the path
_set_aside: dict[Path, dict[str, ModuleType]] = defaultdict(dict)  # users' modules under our names, by their place


@contextlib.contextmanager
def beside(file: Path) -> Iterator[None]:
    """For as long as `file` runs: search its folder, the one above if that is a package, and the working one."""
    is_package = file.with_name("__init__.py").exists() or file.parent.name in _OURS
    roots = [root for root in dict.fromkeys([*file.parents[: 1 + is_package], Path.cwd()]) if root != _HOME]
    _put_on_path(roots)
    with contextlib.ExitStack() as stack:
        for name in _OURS:
            spec = importlib.machinery.PathFinder.find_spec(name, list(map(str, roots)))
            if spec and spec.origin != str(file):
                stack.enter_context(_Overlay(spec).laid())
        yield


@contextlib.contextmanager
def importable(modules: Mapping[str, ModuleType]) -> Iterator[None]:
    """For this long, these modules are what their names import."""
    before = {name: sys.modules[name] for name in modules if name in sys.modules}
    sys.modules.update(modules)
    try:
        yield
    finally:
        for name in modules:
            sys.modules.pop(name, None)
        sys.modules.update(before)


def _put_on_path(roots: list[Path]) -> None:
    """Last, so that a neighbour never shadows an installed package, yet before the folders of other users' files."""
    ours = [str(root) for root in roots if str(root) in _folders or str(root) not in sys.path]
    others = [folder for folder in _folders if folder not in ours]
    sys.path[:] = [*(entry for entry in sys.path if entry not in _folders), *ours, *others]
    _folders.update(dict.fromkeys(ours))
    for name in [name for name in sys.modules if "." not in name] if others else []:
        if _root_of(sys.modules[name]) in others and importlib.machinery.PathFinder.find_spec(name, ours):
            _take(name)  # another folder's `common`, say


def _root_of(module: Any) -> str | None:
    spec = vars(module).get("__spec__") if isinstance(module, ModuleType) else None
    place = spec and next(iter(spec.submodule_search_locations or ()), spec.origin)
    return str(Path(place).parent) if place else None


def _take(name: str) -> dict[str, ModuleType]:
    """Remove a module and those below it from the imported ones."""
    return {key: sys.modules.pop(key) for key in list(sys.modules) if f"{key}.".startswith(f"{name}.")}


class _Overlay:
    """A user's module or package over ours of the same name. What theirs lacks is still found in ours."""

    def __init__(self, spec: importlib.machinery.ModuleSpec) -> None:
        self._name, self._loader, self._origin = spec.name, spec.loader if spec.origin else None, spec.origin
        self._places = list(spec.submodule_search_locations or ())
        self._ours = sys.modules.get(spec.name)

    @contextlib.contextmanager
    def laid(self) -> Iterator[None]:
        kept = _set_aside[Path(self._origin or self._places[0])]
        hidden = {name: sys.modules.pop(name) for name in list(sys.modules) if self._is_theirs(name)}
        sys.modules.update(kept)
        sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)
            kept.update({name: sys.modules.pop(name) for name in list(sys.modules) if self._is_theirs(name)})
            sys.modules.update(hidden)

    def _is_theirs(self, name: str) -> bool:
        top, *below = name.split(".")
        if top != self._name or not below:
            return top == self._name
        return any(Path(place, below[0]).is_dir() or Path(place, f"{below[0]}.py").exists() for place in self._places)

    def find_spec(self, name: str, *_: Any) -> importlib.machinery.ModuleSpec | None:
        if name != self._name:
            return None
        spec = importlib.machinery.ModuleSpec(name, self, origin=self._origin)  # type: ignore[arg-type]
        spec.submodule_search_locations = [*self._places, *getattr(self._ours, "__path__", ())]
        spec.has_location = bool(self._origin)
        return spec

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        def of_ours(name: str) -> Any:
            if self._is_theirs(f"{self._name}.{name}"):
                raise AttributeError(name)  # so that Python imports theirs
            return getattr(self._ours, name)

        vars(module)["__getattr__"] = of_ours
        if self._loader:
            self._loader.exec_module(module)
