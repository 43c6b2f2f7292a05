"""What the monitor needs to know of a symbol's structure, read from its JSON."""

import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

_WEIGHTED = {"Convolution", "Deconvolution", "FullyConnected"}
_NORMALIZING = {"BatchNorm", "BatchNorm_v1", "LayerNorm", "InstanceNorm", "GroupNorm", "L2Normalization"}
_SAMPLING = ("_random_", "_sample_", "_shuffle")
_KEEPS_SCALE = {"Flatten", "Reshape", "Cast", "Concat", "Pooling", "Dropout", "Pad", "transpose", "_copy"}


@dataclass(frozen=True)
class Activation:
    """The output of a nonlinearity."""

    output: str
    kind: str  # relu, tanh, sigmoid, ...
    weight: str | None  # of the layer that feeds it, when there is just one
    normalized: bool  # a normalization lies between that layer and this
    hidden: bool  # a layer with weights comes later


class Graph:
    """The names in a symbol, by role, each in the order of the forward pass."""

    def __init__(self, symbol: Any, inputs: Collection[str]) -> None:
        self.nodes: list[dict[str, Any]] = json.loads(symbol.tojson())["nodes"]
        self.statistics: list[str] = symbol.list_auxiliary_states()
        self.parameters: list[str] = [name for name in symbol.list_arguments() if name not in inputs]
        self.weights = self.parameters + self.statistics
        stored = set(self.weights)
        self.outputs = [name for name in dict.fromkeys(symbol.get_internals().list_outputs()) if name not in stored]
        layers = [node for node in self.nodes if node["op"] in _WEIGHTED | {"Embedding", "RNN"}]
        self.kernels = [
            name for name in dict.fromkeys(self._input(node, 1)["name"] for node in layers) if name in stored
        ]
        self.batch_norms = [
            [self.nodes[entry[0]]["name"] for entry in node["inputs"][1:]]
            for node in self.nodes
            if node["op"].startswith("BatchNorm")
        ]
        self.activations = list(self._activations())

    def first_filters(self) -> str | None:
        """The weight of the first convolution."""
        names = (self._input(node, 1)["name"] for node in self.nodes if node["op"] == "Convolution")
        return next((name for name in names if name in self.kernels), None)

    def reads_unscaled(self, name: str) -> bool:
        """Whether an input reaches a layer's weights without the network rescaling it first."""
        reached: set[int] = set()
        for index, node in enumerate(self.nodes):
            fed = any(entry[0] in reached for entry in node["inputs"])
            if fed and node["op"] in _WEIGHTED:
                return True
            if (fed and node["op"] in _KEEPS_SCALE) or (node["op"] == "null" and node["name"] == name):
                reached.add(index)
        return False

    def _input(self, node: dict[str, Any], position: int) -> dict[str, Any]:
        return self.nodes[node["inputs"][position][0]]

    def _activations(self) -> Iterator[Activation]:
        before_weights: set[int] = set()
        for index, node in reversed(list(enumerate(self.nodes))):
            if index in before_weights or node["op"] in _WEIGHTED:
                before_weights.update(entry[0] for entry in node["inputs"])
        # Probing what follows a sampling operator would use up the training's random numbers.
        sampled: set[int] = set()
        for index, node in enumerate(self.nodes):
            if node["op"].startswith(_SAMPLING) or any(entry[0] in sampled for entry in node["inputs"]):
                sampled.add(index)
            if index in sampled or node["op"] not in ("Activation", "LeakyReLU", "relu", "tanh", "sigmoid"):
                continue
            source, normalized = self._input(node, 0), False
            while source["op"] in _NORMALIZING or (source["op"] in _KEEPS_SCALE and len(source["inputs"]) == 1):
                normalized |= source["op"] in _NORMALIZING
                source = self._input(source, 0)
            weight = self._input(source, 1)["name"] if source["op"] in _WEIGHTED else None
            kind = node.get("attrs", {}).get("act_type", node["op"])
            yield Activation(f"{node['name']}_output", kind, weight, normalized, index in before_weights)
