"""The PyTorch backend: the same graphs, optimizers and checkpoints, with MXNet's meaning."""

import os

# Read as PyTorch loads. Its warnings of a lost peer are pages of C++ frames, and the error that follows says it all.
os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")
