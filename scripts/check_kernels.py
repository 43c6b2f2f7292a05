"""Holds the MXNet backend to float64 finite differences on seeded random networks, with each instruction set.

Usage: python scripts/check_kernels.py [--networks N] [--first SEED] [--isa native avx2 plain]
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

SETTINGS = {"native": {}, "avx2": {"DNNL_MAX_CPU_ISA": "AVX2"}, "plain": {"MXNET_MKLDNN_ENABLED": "0"}}


def work(first: int, after: int) -> None:
    """Print a line for each seed. A crash ends only a forked copy, and the next copy goes on after that seed."""
    from mxcompat.engine import mx  # noqa: F401
    from tests.helpers.random_graphs import faults_of_network

    context = multiprocessing.get_context("fork")
    current = context.RawValue("i", first)

    def go_on() -> None:
        while current.value < after:
            try:
                print(current.value, faults_of_network(current.value) or "ok", flush=True)
            except Exception as error:
                print(current.value, str(error).strip().splitlines()[-1][:200], flush=True)
                return  # MKLDNN may raise it again for ever
            current.value += 1

    while current.value < after:
        copy = context.Process(target=go_on)
        copy.start()
        copy.join()
        if copy.exitcode:
            print(current.value, f"crashed with status {copy.exitcode}", flush=True)
        current.value += 1


def check(name: str, first: int, count: int) -> int:
    """How many networks fail with these settings, which MXNet reads as it loads."""
    command = [sys.executable, __file__, "--worker", "--first", str(first), "--networks", str(count)]
    worker = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, env=os.environ | SETTINGS[name])
    failures = [line for line in worker.stdout.splitlines() if not line.endswith(" ok")]
    for line in failures:
        print(f"{name}: seed {line}", flush=True)
    return len(failures)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--networks", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--isa", nargs="+", choices=SETTINGS, default=list(SETTINGS), help="plain is without MKLDNN")
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.worker:
        work(args.first, args.first + args.networks)
        return 0
    failures = {name: check(name, args.first, args.networks) for name in args.isa}
    for name, count in failures.items():
        print(f"{name}: {count} of {args.networks} networks failed")
    return int(any(failures.values()))


if __name__ == "__main__":
    sys.exit(main())
