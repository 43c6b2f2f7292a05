"""Time a config's data pipeline or its compute alone."""

import argparse

from .config_arguments import add_config_arguments, config_of, overrides
from .console import log_to_console


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument("--only", choices=["data", "compute"], help="one of the two tests (default: both)")
    parser.add_argument("--seconds", type=float, default=5, help="how long each test runs (default: 5)")


def run(args: argparse.Namespace) -> int:
    from trainer.training.description import describe_plan
    from trainer.trials.steps import trial_plan
    from trainer.trials.throughput import compute_rate, data_rate

    log_to_console(narrating=True)
    with trial_plan(config_of(args), overrides(args), 1) as plan:
        print(describe_plan(plan))
        if args.only != "compute":
            print(f"Data only, with no network: {data_rate(plan, args.seconds):,.0f} samples/s")
        if args.only != "data":
            print(f"Compute only, on synthetic data: {compute_rate(plan, args.seconds):,.0f} samples/s")
    return 0
