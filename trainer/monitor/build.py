"""Assembles the monitoring of a run from its options."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from trainer.monitor.anatomy import Graph
from trainer.monitor.events import Hook
from trainer.monitor.monitoring import Monitoring
from trainer.monitor.options import HealthOptions, MonitorOptions
from trainer.monitor.selection import select


def check_options(monitor: MonitorOptions, symbol: Any, inputs: Collection[str] = ("data", "softmax_label")) -> None:
    """Raise `InputError` for a glob that matches nothing. `inputs` are the names of the data and labels."""
    if monitor.enabled:
        select(monitor, Graph(symbol, inputs))


def build_hooks(monitor: MonitorOptions, health: HealthOptions, folder: Path) -> list[Hook]:
    """The hooks that go before users' own. Nothing is written until `on_start`."""
    return [Monitoring(monitor, health, folder)]
