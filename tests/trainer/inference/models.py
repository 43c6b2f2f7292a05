"""Small models as other people save them, made without MXNet, and NumPy as the oracle for what they compute."""

from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from symbols.graph import Graph
from symbols.graph import builder as sym

DATA = sym.Variable("data")
rng = np.random.default_rng(0)
IMAGES = rng.normal(size=(5, 3, 4, 4)).astype(np.float32)
WEIGHTS = {
    name: rng.normal(size=shape).astype(np.float32) / 4
    for name, shape in {
        "conv_weight": (2, 3, 1, 1),
        "conv_bias": (2,),
        "box_weight": (4, 3, 1, 1),
        "box_bias": (4,),
        "fc_weight": (3, 32),
        "fc_bias": (3,),
        "step_weight": (3, 8),
        "step_bias": (3,),
    }.items()
}
MAPS = np.einsum("oc,nchw->nohw", WEIGHTS["conv_weight"][..., 0, 0], IMAGES) + WEIGHTS["conv_bias"][:, None, None]
SCORES = MAPS.reshape(5, -1) @ WEIGHTS["fc_weight"].T + WEIGHTS["fc_bias"]


def conv(name="conv"):
    return sym.Convolution(DATA, kernel=(1, 1), num_filter=len(WEIGHTS[f"{name}_bias"]), name=name)


def dense(data, name="fc"):
    return sym.FullyConnected(data, num_hidden=3, name=name)


def save(*outputs, edit=str):
    """As the prefix `net`. `edit` changes the symbol's text."""
    Path("net-symbol.json").write_text(edit(Graph(sym.Group(outputs).ends).to_json()))
    save_file(WEIGHTS, "net.safetensors")
    np.save("x.npy", IMAGES)


def softmax(scores):
    return np.exp(scores) / np.exp(scores).sum(axis=-1, keepdims=True)
