"""Which backend executes a graph. Nothing else names a backend's folder."""

from trainer.backends.interface import Backend


def choose_backend() -> Backend:
    from trainer.backends.mxnet.backend import MxnetBackend

    return MxnetBackend()
