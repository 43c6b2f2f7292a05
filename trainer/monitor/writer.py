"""Encodes and writes TensorBoard events on a thread of its own."""

import logging
import queue
import re
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from tensorboard.compat.proto.summary_pb2 import Summary

from trainer.monitor import summaries
from trainer.monitor.event_files import EventFile, Record
from trainer.monitor.stats import Histogram

_QUEUED_JOBS = 64
_FLUSH_SECONDS = 2.0


class Writer:
    """Jobs run in order. A full queue makes the caller wait; a failing job warns, once, and is dropped."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.failure: Exception | None = None
        self._files: dict[str, EventFile] = {}
        self._jobs: queue.Queue[Callable[[], object] | None] = queue.Queue(_QUEUED_JOBS)
        self._thread = threading.Thread(target=self._work, name="tensorboard", daemon=True)
        self._thread.start()

    def submit(self, job: Callable[[], object]) -> None:
        if self._thread.is_alive():
            self._jobs.put(job)

    def record(self, step: int, fields: Callable[[], Mapping[str, Any]], split: str = "") -> None:
        """Write the event whose fields `fields()` gives, calling it on the writer's thread.

        A `split` is a subfolder, which TensorBoard draws as another line on the chart of the same tag.
        """
        now = time.time()
        self.submit(lambda: self._write(Record(wall_time=now, step=step, **fields()), split))

    def summary(self, step: int, make: Callable[..., Summary], *arguments: Any, split: str = "") -> None:
        self.record(step, lambda: {"summary": make(*arguments)}, split)

    def scalars(self, step: int, values: Mapping[str, float], split: str = "") -> None:
        if values:
            self.summary(step, summaries.scalars, values, split=split)

    def histograms(self, step: int, values: Mapping[str, Histogram]) -> None:
        if values:
            self.summary(step, summaries.histograms, values)
        self.scalars(step, {f"non_finite/{tag}": found.non_finite for tag, found in values.items() if found.non_finite})

    def image(self, step: int, tag: str, draw: Callable[..., np.ndarray], *arguments: Any) -> None:
        """Write the RGB picture that `draw(*arguments)` gives."""
        self.summary(step, lambda: summaries.image(tag, draw(*arguments)))

    def text(self, step: int, tag: str, markdown: str) -> None:
        self.summary(step, summaries.text, tag, markdown)

    def hyperparameters(self, step: int, values: Mapping[str, Any]) -> None:
        """Call it first. They get a file of their own for a resume to set aside, as TensorBoard keeps the oldest."""
        self.summary(step, summaries.hyperparameters, values)
        self.submit(self._close_files)

    def flush(self) -> None:
        """Wait until everything so far is on disk."""
        self.submit(self._flush)
        self._jobs.join()

    def close(self) -> None:
        if self._thread.is_alive():
            self.submit(self._close_files)
            self._jobs.put(None)
            self._thread.join()

    def _write(self, record: Record, split: str) -> None:
        if split not in self._files:
            self._files[split] = EventFile(self.folder / split)
        self._files[split].write(record)

    def _flush(self) -> None:
        for file in self._files.values():
            file.flush()

    def _close_files(self) -> None:
        while self._files:
            self._files.popitem()[1].close()

    def _work(self) -> None:
        flush_at: float | None = None
        while True:
            if flush_at is not None and time.monotonic() >= flush_at:
                self._attempt(self._flush)
                flush_at = None
            try:
                job = self._jobs.get(timeout=flush_at and max(flush_at - time.monotonic(), 0))
            except queue.Empty:
                continue
            if job is None:
                self._jobs.task_done()
                return
            self._attempt(job)
            self._jobs.task_done()
            flush_at = flush_at or time.monotonic() + _FLUSH_SECONDS

    def _attempt(self, job: Callable[[], object]) -> None:
        try:
            with np.errstate(all="ignore"):
                job()
        except Exception as error:
            if self.failure is None:
                logging.getLogger("mxtrain").warning(f"{self.folder} will be incomplete: {error}")
                self.failure = error


def plain(text: str) -> str:
    """Markdown that shows `text` as it is, on one line."""
    return re.sub(r"[^\w .,:;%=/'-]|(?<![^\W_])_|_(?![^\W_])", lambda found: f"&#{ord(found[0])};", text)


def verbatim(text: str) -> str:
    """A Markdown code block, which no line of `text` can end."""
    return "".join(f"    {line}\n" for line in text.splitlines())
