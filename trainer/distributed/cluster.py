"""Where this process stands in a job, read from the environment, and the processes that a job needs beside it."""

import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from mxbase.errors import InputError

# Together these keep every listener of the parameter server on this machine.
LOOPBACK = {"DMLC_PS_ROOT_URI": "127.0.0.1", "DMLC_NODE_HOST": "127.0.0.1", "DMLC_INTERFACE": "lo"}
if sys.platform == "darwin":
    LOOPBACK["DMLC_INTERFACE"] = "lo0"
DEFAULT_PORT = 9091
_PR_SET_PDEATHSIG = 1


@dataclass(frozen=True)
class Placement:
    """A worker's place. With no `rank`, the parameter server hands one out."""

    workers: int = 1
    rank: int | None = 0
    local_rank: int = 0
    local_workers: int = 1
    distributed: bool = False
    starts_servers: bool = False  # under mpirun and Slurm every task is a worker, so the first one starts the rest


def service_role(environment: Mapping[str, str] = os.environ) -> str | None:
    """`scheduler` or `server`, when this process is to be one."""
    role = environment.get("DMLC_ROLE")
    return role if role in ("scheduler", "server") else None


def find_placement(environment: Mapping[str, str] = os.environ) -> Placement:
    """From `launch`, MXNet's own variables, Open MPI, MPICH or Slurm, in that order."""

    def number(name: str, default: int | None = None) -> int:
        text = environment.get(name, str(default)).strip()
        if not text.isdecimal():
            raise InputError(f"the environment variable {name} must be set to a number in a distributed job")
        return int(text)

    if "DMLC_ROLE" in environment:
        if environment["DMLC_ROLE"] != "worker":
            raise InputError(f"DMLC_ROLE is {environment['DMLC_ROLE']!r}; set it to worker, server or scheduler")
        check_service_variables(environment)
        workers = number("DMLC_NUM_WORKER")
        if "MXTRAIN_RANK" in environment:
            return Placement(workers, number("MXTRAIN_RANK"), number("MXTRAIN_RANK"), workers, distributed=True)
        return Placement(workers, None, distributed=True)
    # Only `srun` sets the step's variables; the batch script around it is no worker.
    for size, rank, local_rank, local_size in (
        ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
        ("PMI_SIZE", "PMI_RANK", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
        ("SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "SLURM_LOCALID", ""),
    ):
        if (workers := number(size, 1)) > 1:
            evenly = -(-workers // number("SLURM_STEP_NUM_NODES", workers))
            local = number(local_rank, number("SLURM_LOCALID", 0)), number(local_size, evenly)
            return Placement(workers, number(rank), *local, distributed=True, starts_servers=True)
    return Placement()


def check_service_variables(environment: Mapping[str, str] = os.environ) -> None:
    """The parameter server aborts the process when one of these is missing."""
    for name in ("DMLC_PS_ROOT_URI", "DMLC_PS_ROOT_PORT", "DMLC_NUM_WORKER", "DMLC_NUM_SERVER"):
        if not environment.get(name) or not (name.endswith("URI") or environment[name].isdecimal()):
            raise InputError(f"DMLC_ROLE is set, so the environment must also give {name}; see docs/distributed.md")


def service_variables(placement: Placement, environment: Mapping[str, str] = os.environ) -> dict[str, str]:
    """The variables that lead the tasks of an MPI or Slurm job to the scheduler beside the first of them."""
    job = environment.get("SLURM_JOB_ID", "")
    variables = {
        "DMLC_NUM_WORKER": str(placement.workers),
        "DMLC_NUM_SERVER": "1",
        "DMLC_PS_ROOT_PORT": str(DEFAULT_PORT + (int(job) % 10_000 if job.isdecimal() else 0)),
    }
    if "DMLC_PS_ROOT_URI" not in environment:
        if placement.local_workers == placement.workers:
            variables |= LOOPBACK
        elif nodes := environment.get("SLURM_STEP_NODELIST"):
            hosts = subprocess.run(["scontrol", "show", "hostnames", nodes], capture_output=True, text=True, check=True)
            variables["DMLC_PS_ROOT_URI"] = hosts.stdout.split()[0]
        else:
            raise InputError("this job spans machines; set DMLC_PS_ROOT_URI to the address of the one with rank 0")
    return {name: environment.get(name, value) for name, value in variables.items()}


def start_role(role: str, arguments: list[str], variables: Mapping[str, str], **options: Any) -> subprocess.Popen[Any]:
    """Start mxtrain as a part of the job. It dies with this process, and a terminal's Ctrl-C does not reach it."""
    set_option = ctypes.CDLL(None).prctl if sys.platform == "linux" else None
    return subprocess.Popen(
        [sys.executable, "-m", "trainer", *arguments],
        env={**os.environ, **variables, "DMLC_ROLE": role},
        stdin=subprocess.DEVNULL,
        start_new_session=True,
        preexec_fn=(lambda: set_option(_PR_SET_PDEATHSIG, signal.SIGKILL)) if set_option else None,
        **options,
    )


def start_services(variables: Mapping[str, str]) -> list[subprocess.Popen[Any]]:
    """The scheduler and the servers."""
    roles = ["scheduler", *["server"] * int(variables["DMLC_NUM_SERVER"])]
    return [start_role(role, ["train"], variables) for role in roles]
