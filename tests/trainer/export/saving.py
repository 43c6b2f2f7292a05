"""A checkpoint of any graph, written without a framework."""

import struct
from pathlib import Path

from symbols.graph.shapes import link_shapes
from trainer.inference.noise import random_weights


def save_graph(prefix, graph, **inputs):
    """With random weights, which it returns."""
    shapes = link_shapes(graph, {name: (1, *shape) for name, shape in inputs.items()}, prefix)
    stored = {link.name: shape for link, shape in shapes.items() if link.node.is_variable}
    weights = random_weights({name: each for name, each in stored.items() if name not in (*inputs, *graph.labels)})
    named = {f"{'aux' if name in graph.statistics else 'arg'}:{name}": each for name, each in weights.items()}
    Path(f"{prefix}-symbol.json").write_text(graph.to_json(), encoding="utf-8")
    arrays = [
        struct.pack(f"<Iii{each.ndim}q3i", 0xF993FAC9, 0, each.ndim, *each.shape, 1, 0, 0) + each.tobytes()
        for each in named.values()
    ]
    names = [struct.pack("<Q", len(name.encode())) + name.encode() for name in named]
    parts = [struct.pack("<3Q", 0x112, 0, len(named)), *arrays, struct.pack("<Q", len(named)), *names]
    Path(f"{prefix}-0001.params").write_bytes(b"".join(parts))
    return weights
