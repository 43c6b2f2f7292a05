"""Assembles the monitoring of a run from its options."""

from collections.abc import Collection
from pathlib import Path

from symbols.graph import Graph
from trainer.monitor.anatomy import Anatomy
from trainer.monitor.events import Hook
from trainer.monitor.monitoring import Monitoring
from trainer.monitor.options import HealthOptions, MonitorOptions
from trainer.monitor.selection import select


def check_options(monitor: MonitorOptions, graph: Graph, inputs: Collection[str] = ("data", "softmax_label")) -> None:
    """Raise `InputError` for a glob that matches nothing. `inputs` are the names of the data and labels."""
    if monitor.enabled:
        select(monitor, Anatomy(graph, inputs))


def build_hooks(monitor: MonitorOptions, health: HealthOptions, folder: Path) -> list[Hook]:
    """The hooks that go before users' own. Nothing is written until `on_start`."""
    return [Monitoring(monitor, health, folder)]
