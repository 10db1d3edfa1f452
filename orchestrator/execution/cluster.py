"""The machines that a run trains on: this one alone, or a Ray cluster that it joins."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from orchestrator.execution.authentication import token_environment
from orchestrator.execution.contract import JobSource
from orchestrator.execution.machine import this_machine
from orchestrator.execution.slots import Layout, Node, Resources
from orchestrator.platforms import refuse_windows
from trainables.devices.nvidia import DEVICE_ORDER
from trainables.environment import environment
from trainables.training.allocator import ALLOCATOR_ENVIRONMENT

if TYPE_CHECKING:
    from ray.actor import ActorHandle

# Read when Ray is imported.
DRIVER_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or `uv run` would build an environment per worker
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",  # which would print a stack trace on SIGTERM
}
WORKER_ENVIRONMENT = {
    **ALLOCATOR_ENVIRONMENT,
    **DEVICE_ORDER,
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "1",  # hides the GPUs from a slot that was given none
}


@dataclass(frozen=True)
class Cluster:
    """This machine alone. The nodes of its subclass `JoinedCluster` come and go."""

    layout: Layout
    machine: Node  # the driver's
    storage: Path  # for Tune's own files

    def nodes(self) -> list[Node]:
        return [self.machine]

    def is_up(self, device: str) -> bool:
        return True

    def for_gpus_that_run(self, trials: int) -> "Cluster":
        """With slots for GPUs that are fastest with `trials` at once. Local slots already are."""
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

    def threads(self, whole_machine: bool) -> int:
        return self.machine.cores if whole_machine else self.layout.threads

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
    refuse_windows()
    if request.address is None:
        from orchestrator.execution.local_cluster import local_cluster

        return local_cluster(this_machine(request, demand, note))
    return _joined_cluster(request, demand)


@contextmanager
def _joined_cluster(request: Resources, demand: int) -> Iterator[Cluster]:
    with environment(DRIVER_ENVIRONMENT | token_environment()):
        from orchestrator.execution.joining import join_cluster  # which imports Ray

        with join_cluster(request, demand) as cluster:
            yield cluster


def run_slots(
    controller: JobSource, cluster: Cluster, callbacks: Sequence[Any], logs: Path
) -> None:
    """Work until the controller is done, or raises. What `callbacks` write is kept in `logs`."""
    from orchestrator.execution.tuning import run_tune  # only now that Ray's settings are made

    while (laid_out_anew := run_tune(controller, cluster, callbacks, logs)) is not None:
        cluster = laid_out_anew
