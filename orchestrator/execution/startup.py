"""Starting Ray where its defaults fail: a long TMPDIR, a slow machine, little free memory."""

import logging
import os
import random
import signal
import socket
import tempfile
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from subprocess import Popen
from typing import Any

import psutil

from trainables.devices.host import usable_memory
from trainables.environment import environment
from trainables.errors import SweepError

START_SECONDS = 600  # for each step of a start: imports from a shared disk can be slow
_MOST_OBJECT_STORE_BYTES = 2**31
_LEAST_OBJECT_STORE_BYTES = 80 * 2**20  # Ray refuses less than 75 MiB
_OBJECT_STORE_SHARE = 0.3  # of the free memory, which is Ray's own default
_LEAST_FREE_BYTES = 2**28
# A socket's path must fit 107 bytes on Linux and 103 on macOS. Ray adds up to 68 to its folder's.
_MOST_FOLDER_BYTES = 103 - 68
_PREFIX = "sweep-"
_RANDOM_LETTERS = 8  # that `tempfile` adds to the prefix
_SHORT_FOLDERS = ("/tmp", "/var/tmp", "/dev/shm")
# Above the ports of Ray's workers, and below those that the system hands out by itself.
_PORTS = range(20_000, 32_768)


@contextmanager
def ray_temp_folder() -> Iterator[Path]:
    """A private folder for Ray's sockets and logs, which is removed afterwards."""
    with _short_folder() as name, environment({"RAY_TMPDIR": name}):
        yield Path(name, "ray")


def _short_folder() -> tempfile.TemporaryDirectory[str]:
    wishes = filter(None, map(os.environ.get, ("RAY_TMPDIR", "TMPDIR")))
    longest = _MOST_FOLDER_BYTES - len(f"/{_PREFIX}") - _RANDOM_LETTERS
    for parent in (Path(each).absolute() for each in (*wishes, *_SHORT_FOLDERS)):
        if len(bytes(parent)) <= longest:
            with suppress(OSError):
                parent.mkdir(parents=True, exist_ok=True)
                return tempfile.TemporaryDirectory("", _PREFIX, parent, ignore_cleanup_errors=True)
    raise SweepError(
        f"Ray needs a folder for its sockets, and none of {', '.join(_SHORT_FOLDERS)} can be "
        f"written. Set RAY_TMPDIR to a folder whose path has at most {longest} characters."
    )


def node_environment() -> dict[str, str]:
    """For a Ray node that only this run uses."""
    # Checkpoints travel through the object store. Ray puts it on disk if /dev/shm is too small,
    # and so too any object that does not fit in it.
    share = int(_OBJECT_STORE_SHARE * min(usable_memory(), psutil.virtual_memory().available))
    object_store = max(min(share, _MOST_OBJECT_STORE_BYTES), _LEAST_OBJECT_STORE_BYTES)
    return {
        "RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES": str(object_store),
        # By default Ray kills trials once 95% of the memory is in use, even with gigabytes free.
        "RAY_min_memory_free_bytes": str(_LEAST_FREE_BYTES),
        "RAY_worker_niceness": "0",  # Ray's default lets everything else starve the trials
        "RAY_agent_register_timeout_ms": str(1000 * START_SECONDS),
        "RAY_worker_register_timeout_seconds": str(START_SECONDS),
        "RAY_gcs_rpc_server_connect_timeout_s": str(START_SECONDS),
    }


@contextmanager
def starting_a_node() -> Iterator[None]:
    """A node that starts in this block contacts no cloud, and may take its time."""
    from orchestrator.execution import ray_internals

    with (
        ray_internals.without_api_server(),
        ray_internals.without_monitors(),
        ray_internals.with_agent_ports(_free_ports()),
        ray_internals.with_own_wait_for_servers(_wait_until_listening),
    ):
        yield


def _free_ports() -> Iterator[int]:
    for port in random.SystemRandom().sample(_PORTS, len(_PORTS)):  # whatever the program's seed
        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            continue
        yield port


def _wait_until_listening(name: str, server: Popen) -> None:
    deadline = time.monotonic() + START_SECONDS
    while server.poll() is None:
        with suppress(psutil.NoSuchProcess):
            try:
                connections = psutil.Process(server.pid).net_connections("tcp")
            except psutil.AccessDenied:  # which leaves the waiting to Ray
                return
            if any(each.status == psutil.CONN_LISTEN for each in connections):
                return
        if time.monotonic() > deadline:
            raise TimeoutError(f"its {name} did not answer within {START_SECONDS} s")
        time.sleep(0.02)
    raise ChildProcessError(f"its {name} ended with status {server.returncode}")


def init_ray(address: str, **options: Any) -> None:
    """A quiet `ray.init`, which Ctrl-C or SIGTERM ends at once even if the caller defers them."""
    with _stopped_by_signals(), warnings.catch_warnings(action="ignore", category=FutureWarning):
        import ray

        ray.init(address, log_to_driver=False, logging_level=logging.CRITICAL, **options)


@contextmanager
def _stopped_by_signals() -> Iterator[None]:
    """The caller's handlers are put back afterwards, as `ray.init` replaces that of SIGTERM."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    former = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    if callable(former[signal.SIGINT]):  # and not ignored
        signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    except SystemExit as stop:  # Ray's handler exits with the signal's number, not a shell's status
        raise SystemExit(128 + signal.SIGTERM) if stop.code == signal.SIGTERM else stop from None
    finally:
        for number, handler in former.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
