"""Reading `.npz` files without unpickling, and without trusting the sizes they declare."""

import math
import tokenize
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from mxbase.errors import InputError, did_you_mean

MAX_ARRAY_BYTES = 64 << 30
# What zipfile and NumPy raise between them for a damaged archive.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, SyntaxError, tokenize.TokenError)


def read_arrays(path: Path, names: Iterable[str], optional: Iterable[str] = ()) -> dict[str, np.ndarray]:
    """The arrays called `names`, and those of `optional` that the file has."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
            arrays = {}
            for name in dict.fromkeys([*names, *(name for name in optional if name in members)]):
                if name not in members:
                    hint = did_you_mean(name, members) or "; choose among them with the options inputs and labels"
                    raise InputError(f"{path} has no array {name!r}, only: {', '.join(members) or 'none'}{hint}")
                arrays[name] = _read_member(archive, members[name], f"{path}: array {name!r}")
            return arrays
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}; check the path") from None
    except _DAMAGE as error:
        raise InputError(f"{path}: this is not a whole .npz file ({error}); save it with numpy.savez") from None


def _read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo, where: str) -> np.ndarray:
    with archive.open(member) as file:
        first_version = np.lib.format.read_magic(file) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if first_version else np.lib.format.read_array_header_2_0
        shape, _, dtype = read_header(file)
        if dtype.hasobject:
            raise InputError(f"{where} holds Python objects, which are never unpickled; save numbers of one shape")
        if (size := math.prod(shape) * dtype.itemsize) > MAX_ARRAY_BYTES:
            raise InputError(f"{where} has {size:,} bytes, over the limit of {MAX_ARRAY_BYTES:,}; use records")
        if size > member.file_size:
            raise InputError(f"{where} is cut short; save the file again")
        file.seek(0)
        try:
            return np.lib.format.read_array(file, allow_pickle=False)
        except MemoryError:
            raise InputError(f"{where} has {size:,} bytes, which do not fit in memory; use records") from None
