"""Starts PyTorch's replica processes by forking one that has imported it, which saves two seconds a run.

The tests of the backend itself start them as users do.
"""

import multiprocessing
import os
import subprocess
from multiprocessing import reduction
from types import SimpleNamespace

from trainer.backends.torch import remote

_FORKING = multiprocessing.get_context("forkserver")
_FORKING.set_forkserver_preload([__name__])


class _Descriptor:
    def __init__(self, number):
        self.number = number

    def __reduce__(self):
        return _detach, (reduction.DupFd(self.number),)


def _detach(duplicate):
    return duplicate.detach()


def _serve(connection, shared):
    remote._main(connection, shared, os.getppid())


class _Forked:
    """As much of `subprocess.Popen` as a `Remote` uses."""

    def __init__(self, _command, *, pass_fds, **_):
        self._process = _FORKING.Process(target=_serve, args=tuple(map(_Descriptor, pass_fds)), daemon=True)
        self._process.start()
        self.kill, self.wait, self.pid = self._process.kill, self._process.join, self._process.pid

    def poll(self):
        return self._process.exitcode

    returncode = property(poll)


def fork_replicas(monkeypatch):
    monkeypatch.setattr(remote, "subprocess", SimpleNamespace(**vars(subprocess) | {"Popen": _Forked}))
