"""Graphs, blocks and model factories: shapes in, Graph out."""

import mxcompat  # noqa: F401  (a script may import MXNet after this package)
