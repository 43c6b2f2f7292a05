"""Alternating runs, and ratios with their spread.

A case is a function of `Settings`, which prints its results with `compare`, or with `measure` and `print_ratio`.
"""

import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Settings:
    """What every case is given."""

    scratch: Path  # an empty folder
    rounds: int = 3
    data: Path = Path("data")  # holds the folders that `mxtrain prepare` makes
    length: float = 1

    def steps(self, usual: int) -> int:
        """How many steps to time."""
        return max(round(usual * self.length), 2)


def measure(
    title: str, unit: str, contenders: Mapping[str, Callable[[], float]], rounds: int
) -> dict[str, list[float]]:
    """Run the contenders in turn, `rounds` times, and print each one's median."""
    figures: dict[str, list[float]] = {name: [] for name in contenders}
    for round_number in range(rounds):
        for name in list(contenders)[:: -1 if round_number % 2 else 1]:
            figures[name].append(contenders[name]())
    print(f"\n{title} ({unit}, median of {rounds})")
    for name, values in figures.items():
        print(f"  {name:<32}{statistics.median(values):>12,.2f}", flush=True)
    return figures


def print_ratio(name: str, ours: Sequence[float], theirs: Sequence[float], target: str = "") -> None:
    """Ratios are taken within a round, so that a machine whose speed drifts affects both sides alike."""
    ratios = [mine / other for mine, other in zip(ours, theirs, strict=True)]
    line = f"  {name} = {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
    print(f"{line}; target {target}" if target else line, flush=True)


def compare(
    title: str, unit: str, contenders: Mapping[str, Callable[[], float]], rounds: int, target: str = ""
) -> None:
    """Measure, and print the first contender's figure as a ratio of each other's."""
    (first, ours), *others = measure(title, unit, contenders, rounds).items()
    for name, theirs in others:
        print_ratio(f"{first} / {name}", ours, theirs, target)
