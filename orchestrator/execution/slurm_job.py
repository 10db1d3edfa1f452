"""`sweep run` on the nodes of a SLURM job. The scripts in `slurm/` run this as a module.

On several nodes it starts a Ray cluster that lasts as long as the run, with a token of its own.
"""

import os
import secrets
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from orchestrator.execution import slurm_node
from orchestrator.execution.cluster import DRIVER_ENVIRONMENT
from orchestrator.execution.startup import START_SECONDS, init_ray, ray_temp_folder

_NODE = (sys.executable, "-P", "-m", slurm_node.__name__)
_STOP_SECONDS = 20  # by default, SLURM kills what is left of a job 30 s after SIGTERM


def main(arguments: list[str]) -> int:
    if "SLURM_JOB_NUM_NODES" not in os.environ:
        print("This is not a SLURM job. Submit the script with sbatch.", file=sys.stderr)
        return 2
    nodes = int(os.environ["SLURM_JOB_NUM_NODES"])
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with ray_temp_folder() as folder:
        if nodes == 1:
            return _run_sweep(arguments)
        with _cluster(nodes, folder) as address:
            return _run_sweep([f"--address={address}", *arguments])


def _run_sweep(arguments: list[str]) -> int:
    """SLURM's warning of the time limit reaches only this process, which passes it on."""
    run = subprocess.Popen(["sweep", "run", *arguments])

    def stop(*_: object) -> None:
        run.terminate()
        signal.alarm(_STOP_SECONDS)

    # When SLURM cancels a job it ends Ray too, and the run may wait for it. Killing a run is safe.
    signal.signal(signal.SIGALRM, lambda *_: run.kill())
    signal.signal(signal.SIGTERM, stop)
    status = run.wait()
    return status if status >= 0 else 128 - status  # as a shell reports death by a signal


@contextmanager
def _cluster(nodes: int, folder: Path) -> Iterator[str]:
    """The head's address, once all nodes have joined: a run shapes its slots as it starts."""
    os.environ.update(
        RAY_AUTH_MODE="token",
        RAY_AUTH_TOKEN=secrets.token_hex(32),
        **DRIVER_ENVIRONMENT,
    )
    with ExitStack() as stack:
        head = stack.enter_context(_running(*_NODE))
        file = folder / "ray_current_cluster"
        _wait("the Ray head to start", lambda: file.exists() and file.stat().st_size > 0, head)
        address = file.read_text()
        workers = stack.enter_context(_running(*_on_other_nodes(nodes - 1), *_NODE, address))
        _wait_for_nodes(nodes, address, head, workers)
        yield address


def _on_other_nodes(count: int) -> list[str]:
    return [
        "srun",
        f"--nodes={count}",
        f"--ntasks={count}",
        "--ntasks-per-node=1",
        f"--exclude={os.environ['SLURMD_NODENAME']}",
        "--whole",  # all of the job's cores and GPUs on each node
        "--cpu-bind=none",
        "--export=ALL",
        "--kill-on-bad-exit=0",  # the sweep outlives the loss of a node
        "--wait=0",
    ]


@contextmanager
def _running(*command: str) -> Iterator[subprocess.Popen[bytes]]:
    """Ray nodes, which end when their input closes. `srun` passes that on to each of them."""
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
    try:
        yield process
    finally:
        with suppress(subprocess.TimeoutExpired):  # SLURM ends what is left when the job does
            process.communicate(timeout=_STOP_SECONDS)


def _wait(what: str, done: Callable[[], bool], *processes: subprocess.Popen[bytes]) -> None:
    deadline = time.monotonic() + START_SECONDS
    while not done():
        if any(process.poll() is not None for process in processes):
            sys.exit(f"Error: a node ended while waiting for {what}. Its error is above.")
        if time.monotonic() > deadline:
            sys.exit(
                f"Error: waited {START_SECONDS} s for {what}. "
                "The job's nodes must reach each other on all ports."
            )
        time.sleep(0.5)


def _wait_for_nodes(count: int, address: str, *processes: subprocess.Popen[bytes]) -> None:
    import ray  # only now that the token is set

    init_ray(address)
    try:
        _wait(f"{count} Ray nodes to join", lambda: len(ray.nodes()) >= count, *processes)
    finally:
        ray.shutdown()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
