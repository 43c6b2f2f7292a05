"""Sets aside what a run wrote after the point that it resumes from, so that TensorBoard shows one curve.

TensorBoard's default server ignores `purge_step`, so the stale events have to leave the folder.
"""

import os
import shutil
import struct
import time
from pathlib import Path

from google.protobuf.message import DecodeError
from tensorboardX.proto.event_pb2 import Event as Record

from mxbase.files import replacing

EPOCH_TAG = "train/epoch"  # the first thing written at an epoch's end
_HEADER = struct.Struct("<QI")  # a record is its length, a checksum, the event and another checksum
_FOOTER_BYTES = 4


def set_aside(folder: Path, name: str) -> Path:
    """A free path for something stale. TensorBoard would read any file with `tfevents` in its name."""
    (folder / "set-aside").mkdir(exist_ok=True)
    return folder / "set-aside" / f"monitor-{time.time_ns()}-{name.replace('tfevents', 'stale')}"


def rewind(folder: Path, step: int, epoch_ended: bool) -> None:
    """Keep what was written up to `step`, and that step's end of epoch only if it will not happen again."""
    for path in sorted(folder.glob("tensorboard/*tfevents*")):
        kept = _bytes_to_keep(path, step, epoch_ended) if step else 0
        if not kept:
            shutil.move(path, set_aside(folder, path.name))
        elif kept < path.stat().st_size:
            with replacing(set_aside(folder, path.name)) as copy, path.open("rb") as old, copy.open("wb") as new:
                old.seek(kept)
                shutil.copyfileobj(old, new)
            os.truncate(path, kept)
    for path in folder.glob("snapshots/step-*.npz"):
        if (number := path.stem.removeprefix("step-")).isdigit() and int(number) > step:
            shutil.move(path, set_aside(folder, path.name))


def _bytes_to_keep(path: Path, step: int, epoch_ended: bool) -> int:
    kept, size = 0, path.stat().st_size
    with path.open("rb") as file:
        while kept + _HEADER.size <= size:
            file.seek(kept)
            length, _ = _HEADER.unpack(file.read(_HEADER.size))
            end = kept + _HEADER.size + length + _FOOTER_BYTES
            if not length or end > size:  # torn by a crash
                break
            try:
                record = Record.FromString(file.read(length))
            except DecodeError:
                break
            tag = record.summary.value[0].tag if record.summary.value else ""
            ends_again = tag == EPOCH_TAG and record.step == step and not epoch_ended
            # Hyperparameters close a run's events, and TensorBoard would never replace them with newer ones.
            if record.step > step or ends_again or tag.startswith("_hparams_"):
                break
            kept = end
    return kept
