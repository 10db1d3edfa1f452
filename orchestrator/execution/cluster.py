"""Starting a private Ray instance, or joining a cluster."""

import logging
import math
import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any
from unittest import mock

from orchestrator.execution.contract import Dispatcher
from orchestrator.execution.machine import Machine, this_machine
from orchestrator.execution.slots import Layout, Node, Resources
from trainables import cache
from trainables.devices.nvidia import DEVICE_ORDER
from trainables.errors import InputError
from trainables.training.allocator import ALLOCATOR_ENVIRONMENT

if TYPE_CHECKING:
    from ray.actor import ActorHandle

# Read when Ray is imported, or by Tune as it runs.
DRIVER_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or `uv run` would build an environment per worker
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",  # which would print a stack trace on SIGTERM
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",  # the ledger is the record
    "TUNE_MAX_PENDING_TRIALS_PG": "1000",
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
}
WORKER_ENVIRONMENT = {
    **ALLOCATOR_ENVIRONMENT,
    **DEVICE_ORDER,
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "1",  # hides the GPUs from a slot that was given none
}
TOKEN_ADVICE = (
    "Put the cluster's token in ~/.ray/auth_token or RAY_AUTH_TOKEN; "
    "if it runs without one, set RAY_AUTH_MODE=disabled."
)
_OBJECT_STORE_BYTES = 2**31
_TOKEN = secrets.token_hex(32)  # one for the process, since Ray keeps the first that it reads


@dataclass(frozen=True)
class Cluster:
    """This machine alone. `joining` has the kind whose nodes come and go."""

    layout: Layout
    machine: Node  # the driver's
    storage: Path  # for Tune's own files

    def nodes(self) -> list[Node]:
        return [self.machine]

    def is_up(self, device: str) -> bool:
        return True

    def for_gpus_that_run(self, trials: int) -> "Cluster":
        """Laid out for GPUs that are fastest with so many at once. This machine's already is."""
        return self

    def launch_failures(self) -> list[str]:
        """Why nodes that were asked for do not come."""
        return []

    def target(self) -> int:
        """How many slots to hold, given enough work."""
        return self.layout.count(self.nodes())

    def neighbours(self, device: str, slots: int) -> int:
        """How many of so many slots share this device."""
        return self.layout.per_gpu or slots

    def threads(self, last: bool) -> int:
        return self.machine.cores if last else self.layout.threads

    def idle_seconds(self) -> float:
        """How long a slot without work stays warm."""
        return math.inf

    def cache_server(self) -> "ActorHandle | None":
        """Where workers get the driver's cache entries, unless they share its cache."""
        return None

    def describe(self) -> str:
        return self.layout.describe(self.nodes())


def open_cluster(
    request: Resources, demand: int, note: Callable[[str], None]
) -> AbstractContextManager[Cluster]:
    """This machine's GPUs are checked at once, and Ray starts only when the block is entered."""
    if request.address is None:
        return _private_cluster(this_machine(request, demand, note))
    return _joined_cluster(request, demand)


@contextmanager
def _joined_cluster(request: Resources, demand: int) -> Iterator[Cluster]:
    with mock.patch.dict(os.environ, DRIVER_ENVIRONMENT):
        from orchestrator.execution.joining import join_cluster

        with join_cluster(request, demand) as cluster:
            yield cluster


@contextmanager
def _private_cluster(machine: Machine) -> Iterator[Cluster]:
    node, layout = machine.node, machine.layout
    most_workers = node.gpus * layout.per_gpu or layout.count([node])
    private = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, keeps Ray on loopback
        "RAY_worker_niceness": "0",  # Ray's default lets everything else starve the trials
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": _TOKEN,
        "SWEEP_CACHE": str(cache.root()),
        **machine.environment,
    }
    with ExitStack() as stack:
        stack.enter_context(
            mock.patch.dict(os.environ, DRIVER_ENVIRONMENT | WORKER_ENVIRONMENT | private)
        )
        import ray

        # In case the caller's program imported Ray before these settings were made.
        constants = {"ENABLE_RAY_CLUSTER": False, "RAY_ENABLE_UV_RUN_RUNTIME_ENV": False}
        stack.enter_context(mock.patch.multiple("ray._private.ray_constants", **constants))  # type: ignore[call-overload]
        if ray.is_initialized():
            raise InputError("Ray is already running in this program. Call ray.shutdown() first.")
        # The API server asks cloud metadata addresses who hosts it, and no setting stops that.
        # A private instance needs neither it nor the two monitors, and starts sooner without.
        helpers = dict.fromkeys(
            ("start_api_server", "start_monitor", "start_log_monitor"), mock.DEFAULT
        )
        with (
            mock.patch.multiple("ray._private.node.Node", **helpers),
            mock.patch("ray._private.utils.set_sigterm_handler"),
        ):
            context: Any = ray.init(
                address="local",
                num_cpus=math.ceil(most_workers * layout.resources["cpu"]),
                num_gpus=node.gpus,
                object_store_memory=_OBJECT_STORE_BYTES,
                include_dashboard=False,
                log_to_driver=False,
                logging_level=logging.CRITICAL,
            )
        session = Path(context.address_info["session_dir"])
        stack.callback(shutil.rmtree, session, ignore_errors=True)
        stack.callback(ray.shutdown)
        yield Cluster(layout, node, session / "tune")


def run_slots(dispatcher: Dispatcher, cluster: Cluster) -> None:
    """Work until the dispatcher is done, or raises."""
    from orchestrator.execution.tuning import run_tune  # only now that Ray's settings are made

    while (reshaped := run_tune(dispatcher, cluster)) is not None:
        cluster = reshaped
