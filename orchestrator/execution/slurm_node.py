"""One Ray node on the cores and GPUs that SLURM gave a job on this machine.

Run as a module: with the head's address for a worker, and without for the head. The node ends when
its standard input closes, since `ray stop` would also end the user's other jobs on the machine.
"""

import ctypes
import os
import signal
import sys
import threading
from contextlib import suppress

import psutil

from orchestrator.execution.startup import node_environment, ray_temp_folder, starting_a_node

_PR_SET_CHILD_SUBREAPER = 36  # from Linux's prctl.h
# Port 0 is any free one, so that several jobs can share a machine.
_FREE_PORTS = ("--min-worker-port=0", "--max-worker-port=0")


def _run_node(*role: str) -> None:
    os.environ.update(node_environment())
    from orchestrator.execution.ray_internals import run_ray_start

    options = [
        f"--num-cpus={os.environ['SLURM_CPUS_ON_NODE']}",
        f"--num-gpus={os.environ.get('SLURM_GPUS_ON_NODE', 0)}",
        *_FREE_PORTS,
    ]
    with starting_a_node():
        run_ray_start([*role, *options, "--disable-usage-stats", "--block"])


def _stop(*_: object) -> None:
    """Kill all that this node started. Checkpoints are with the driver, so nothing is lost."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            process.kill()
    sys.exit(0)


def _stop_at_end_of_input() -> None:
    os.read(sys.stdin.fileno(), 1)  # nothing is ever written
    os.kill(os.getpid(), signal.SIGTERM)


def main(address: str | None = None) -> None:
    # A trial whose parent has ended becomes a child of this process, so that `_stop` finds it.
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signal.signal(signal.SIGTERM, _stop)
    threading.Thread(target=_stop_at_end_of_input, daemon=True).start()
    if address is None:  # the head uses the job's folder, where it leaves its address
        _run_node("--head", "--port=0", "--include-dashboard=false")
        return
    with ray_temp_folder() as folder:
        _run_node(f"--address={address}", f"--temp-dir={folder}")


if __name__ == "__main__":
    main(*sys.argv[1:])
