"""Starts a scheduler, servers and workers on loopback, and ends them all when one of them fails."""

import logging
import math
import socket
import subprocess
import time
from typing import Any

from mxbase.signals import stop_requests
from trainer.distributed import cluster

log = logging.getLogger("mxtrain")
MAX_PROCESSES = 256
# How long the others get once a worker has ended: to finish saving, or after a failure to have their say.
_SECONDS_TO_FINISH, _SECONDS_AFTER_FAILURE = 600, 2


def launch(workers: int, servers: int, arguments: list[str]) -> int:
    """Run the job to its end, and return its exit status. No process is left behind."""
    variables = {
        **cluster.LOOPBACK,
        "DMLC_PS_ROOT_PORT": str(_free_port()),
        "DMLC_NUM_WORKER": str(workers),
        "DMLC_NUM_SERVER": str(servers),
    }
    processes: dict[str, subprocess.Popen[Any]] = {}
    with stop_requests() as stop:
        try:
            for number, process in enumerate(cluster.start_services(variables)):
                processes[f"server {number - 1}" if number else "the scheduler"] = process
            for rank in range(workers):
                own = {**variables, "MXTRAIN_RANK": str(rank)}
                processes[f"worker {rank}"] = cluster.start_role("worker", arguments, own)
            team = list(processes.values())[-workers:]
            status, deadline, forwarded = 0, math.inf, False
            while any(worker.poll() is None for worker in team) and time.monotonic() < deadline:
                if stop.signal and not forwarded:
                    forwarded = True
                    for worker in team:
                        worker.send_signal(stop.signal)
                time.sleep(0.05)
                status = status or _first_failure(processes, team)
                if status or any(worker.poll() == 0 for worker in team):
                    patience = _SECONDS_AFTER_FAILURE if status else _SECONDS_TO_FINISH
                    deadline = min(deadline, time.monotonic() + patience)
            return status or _first_failure(processes, team) or int(any(worker.poll() is None for worker in team))
        finally:
            for process in processes.values():
                process.kill()
                process.wait()


def _first_failure(processes: dict[str, subprocess.Popen[Any]], team: list[subprocess.Popen[Any]]) -> int:
    for name, process in processes.items():
        if status := process.poll():
            if status < 0 or process not in team:
                log.error(f"{name} died (status {status}), so the job ends; start it again with --resume")
                return 1
            return status
    return 0


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
