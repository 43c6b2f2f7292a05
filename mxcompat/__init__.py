"""MXNet 1.9.1 made importable and safe. Only `mxcompat.engine` and what imports it load MXNet, which takes seconds."""

from mxcompat import importing

importing.install()
