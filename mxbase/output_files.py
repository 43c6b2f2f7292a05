"""The files that commands write for users."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from mxbase.errors import InputError
from mxbase.files import replacing


@contextlib.contextmanager
def writing(out: Path) -> Iterator[Path]:
    """Yield a temporary path that becomes `out` only if the block succeeds. Makes the folder if need be."""
    if out.is_dir():
        raise InputError(f"--out {out} is a folder; name a file")
    out.parent.mkdir(parents=True, exist_ok=True)
    with replacing(out) as temporary:
        temporary.touch()  # fail now, not after the work, where the folder cannot be written
        yield temporary
