"""Where a training step's time goes, from MXNet's own profiler."""

import contextlib
import itertools
import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from mxbase.text_table import format_table
from mxcompat.engine import mx
from trainer.trials.steps import Stepper, endless_batches, trial_plan

_WARM_UP_STEPS = 3  # the first ones compile kernels


def profile(config: str | Path, overrides: Sequence[str], steps: int, folder: Path) -> str:
    """Write a Chrome trace into `folder`, and return a table of the operators."""
    with trial_plan(config, overrides, steps) as plan, contextlib.closing(endless_batches(plan)) as batches:
        folder.mkdir(parents=True, exist_ok=True)
        names = (f"profile{f'-{number}' * (number > 1)}.json" for number in itertools.count(1))
        trace = next(folder / name for name in names if not (folder / name).exists())
        # With aggregate_stats on as it binds, MXNet times each operator and not runs of them.
        mx.profiler.set_config(
            filename=str(trace),
            aggregate_stats=True,
            profile_symbolic=True,
            profile_imperative=True,
            profile_memory=False,
            profile_api=False,
            continuous_dump=False,
        )
        stepper = Stepper(plan)
        for index, batch in enumerate(itertools.islice(batches, _WARM_UP_STEPS + steps)):
            if index == _WARM_UP_STEPS:
                mx.nd.waitall()
                mx.profiler.set_state("run")
            stepper.step(batch, plan.schedule.at(index))
        mx.nd.waitall()
        mx.profiler.set_state("stop")
        mx.profiler.dump(finished=True)
    return f"{_operator_table(trace, steps)}\nChrome trace (open it in chrome://tracing or Perfetto): {trace}"


def _operator_table(trace: Path, steps: int) -> str:
    microseconds: Counter[str] = Counter()
    calls: Counter[str] = Counter()
    # Each call has a `B`egin and an `E`nd. WaitForVar is no work, but a mark that the training thread was waiting.
    for event in json.loads(trace.read_bytes())["traceEvents"]:
        if event.get("cat") == "operator" and event["ph"] in ("B", "E") and event["name"] != "WaitForVar":
            microseconds[event["name"]] += event["ts"] if event["ph"] == "E" else -event["ts"]
            calls[event["name"]] += event["ph"] == "E"
    total = microseconds.total()
    rows = [
        [name, f"{calls[name] / steps:.1f}", f"{time / steps / 1000:.3f}", f"{time / total:.1%}"]
        for name, time in microseconds.most_common()
    ]
    return format_table(["operator", "calls a step", "ms a step", "share"], rows)
