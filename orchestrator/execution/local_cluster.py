"""A Ray instance on this machine that belongs to one run, and listens only on loopback."""

import math
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from orchestrator.execution.cluster import DRIVER_ENVIRONMENT, WORKER_ENVIRONMENT, Cluster
from orchestrator.execution.machine import Machine
from orchestrator.execution.startup import (
    init_ray,
    node_environment,
    ray_temp_folder,
    starting_a_node,
)
from trainables import cache
from trainables.environment import environment
from trainables.errors import InputError, SweepError, listed

_TOKEN = secrets.token_hex(32)  # one for the process, since Ray may keep the first that it reads
_LOG_LINES = 3


@contextmanager
def local_cluster(machine: Machine) -> Iterator[Cluster]:
    settings = {
        **DRIVER_ENVIRONMENT,
        **WORKER_ENVIRONMENT,
        **node_environment(),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, keeps Ray on loopback
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": _TOKEN,
        "SWEEP_CACHE": str(cache.root()),
        **machine.environment,
    }
    with ExitStack() as stack:
        stack.enter_context(environment(settings))
        import ray

        from orchestrator.execution.ray_internals import settings_reread

        if ray.is_initialized():
            raise InputError("Ray is already running in this program. Call ray.shutdown() first.")
        stack.enter_context(settings_reread())
        folder = stack.enter_context(ray_temp_folder())
        stack.callback(_kill_leftovers, folder)
        stack.callback(ray.shutdown)
        _start(machine, folder)
        yield Cluster(machine.layout, machine.node, folder / "tune")


def _start(machine: Machine, folder: Path) -> None:
    from orchestrator.execution.ray_internals import in_own_process_groups

    node, layout = machine.node, machine.layout
    most_workers = node.gpus * layout.per_gpu or layout.count([node])
    cores = math.ceil(most_workers * layout.resources["cpu"])
    try:
        with starting_a_node(), in_own_process_groups():
            init_ray("local", num_cpus=cores, num_gpus=node.gpus, include_dashboard=False)
    except Exception as error:  # Ray raises several kinds, plain Exception among them
        advice = (
            f"It needs free memory ({psutil.virtual_memory().available / 2**30:.1f} GiB now), "
            f"room in {folder.parents[1]} (or set RAY_TMPDIR), and permission to start "
            "processes and listen on 127.0.0.1. Once that is fixed, the same command resumes."
        )
        lines = [str(error), *_logged_errors(folder), advice]
        raise SweepError(listed("Ray could not start on this machine", lines)) from error


def _logged_errors(folder: Path) -> Iterator[str]:
    """The start of what Ray's servers wrote as errors, since their logs are about to be removed."""
    for log in sorted(folder.glob("session_latest/logs/*.err")):
        with suppress(OSError):
            lines = filter(None, map(str.strip, log.read_text(errors="replace").splitlines()))
            yield from [f"{log.name}: {line}" for line in lines][:_LOG_LINES]


def _kill_leftovers(folder: Path) -> None:
    """`ray.shutdown` does not know the processes of a start that failed or was interrupted."""
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if any(str(folder) in word for word in process.cmdline()):
                process.kill()
