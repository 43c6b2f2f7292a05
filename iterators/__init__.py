"""Data iterators, augmentation, and list and record files."""

from typing import Any

__all__ = ["FileIter"]


def __getattr__(name: str) -> Any:
    # FileIter needs MXNet, which takes seconds to load; the readers beside it do not.
    if name == "FileIter":
        from iterators.lists.file_iter import FileIter

        return FileIter
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
