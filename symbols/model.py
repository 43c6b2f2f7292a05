"""What a model factory is given, and what the registry holds."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from mxbase.options import Options
from symbols.graph.builder import Symbol


@dataclass(frozen=True)
class Task:
    """What the data looks like to a model. Shapes leave out the batch axis."""

    inputs: Mapping[str, tuple[int, ...]]
    labels: Mapping[str, tuple[int, ...]]
    num_classes: int | None
    ignore_label: int | None = None
    rows: int = 1  # of a batch on one device; some symbols have that number written into them

    @property
    def image_shape(self) -> tuple[int, ...]:
        """The shape of the first input."""
        return next(iter(self.inputs.values()))


@dataclass(frozen=True)
class Model:
    """A built-in model: its config section's type, and `build(options, task) -> Symbol`."""

    options_type: type[Options]
    build: Callable[[Any, Task], Symbol]
