"""Joining a Ray cluster that others may be using too."""

import os
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import ray
from ray.actor import ActorHandle
from ray.exceptions import AuthenticationError, RayError

from orchestrator.execution import ray_internals
from orchestrator.execution.authentication import TOKEN_ADVICE
from orchestrator.execution.cache_server import open_cache_server
from orchestrator.execution.capacity import Capacity, autoscaler_config, find_capacity, node_of
from orchestrator.execution.cluster import WORKER_ENVIRONMENT, Cluster
from orchestrator.execution.launch_failures import launch_failures
from orchestrator.execution.slots import Node, Resources
from orchestrator.execution.startup import init_ray
from trainables.errors import InputError, SweepError

_REFRESH_SECONDS = 1.0
_CONNECT_SECONDS = 5.0
_IDLE_SECONDS = 60


class _LiveNodes:
    """The nodes that are up. Tune asks at every step, so Ray's answer is kept for a second."""

    def __init__(self) -> None:
        self.nodes: dict[str, Node] = {}
        self.expires = 0.0

    def by_id(self) -> dict[str, Node]:
        if time.monotonic() >= self.expires:
            alive = [each for each in ray.nodes() if each["Alive"]]
            self.nodes = {each["NodeID"]: node_of(each["Resources"]) for each in alive}
            self.expires = time.monotonic() + _REFRESH_SECONDS
        return self.nodes


@dataclass(frozen=True)
class JoinedCluster(Cluster):
    live_nodes: _LiveNodes
    capacity: Capacity
    request: Resources
    demand: int
    cache: ActorHandle
    measured: bool = False  # whether the layout follows a self-check of its GPUs

    def nodes(self) -> list[Node]:
        return list(self.live_nodes.by_id().values())

    def is_up(self, device: str) -> bool:
        return device.partition(":")[0] in self.live_nodes.by_id()

    def for_gpus_that_run(self, trials: int) -> Cluster:
        if self.measured:  # all slots have one shape, so the first GPU's self-check decides
            return self
        layout = self.capacity.lay_out(self.request, self.demand, trials)
        return replace(self, layout=layout, measured=True)

    def launch_failures(self) -> list[str]:
        return launch_failures()

    def target(self) -> int:
        """The autoscaler is asked for what the user named, whether or not its nodes are up."""
        named = self.request.gpus or self.request.slots
        return max(super().target(), self.layout.count(self.capacity.possible) if named else 1)

    def neighbours(self, device: str, slots: int) -> int:
        node = self.live_nodes.by_id().get(device.partition(":")[0])
        return super().neighbours(device, min(slots, self.layout.on(node)) if node else slots)

    def threads(self, whole_machine: bool) -> int:
        return self.layout.threads  # the node's other cores may be someone else's

    def idle_seconds(self) -> float:
        return float(os.environ.get("SWEEP_IDLE_SECONDS", _IDLE_SECONDS))

    def cache_server(self) -> ActorHandle:
        return self.cache

    def describe(self) -> str:
        missing = self.target() - self.layout.count(self.nodes())
        asking = f", asking the cluster for {missing} more" if missing else ""
        return super().describe() + asking


@contextmanager
def join_cluster(request: Resources, demand: int) -> Iterator[Cluster]:
    """All that a run holds belongs to its Ray job, so Ray frees it however the driver ends."""
    assert request.address is not None
    with ExitStack() as stack:
        stack.enter_context(ray_internals.settings_reread())
        stack.callback(ray.shutdown)
        _connect(request.address)
        live, context = _LiveNodes(), ray.get_runtime_context()
        capacity = find_capacity(
            list(live.by_id().values()), _autoscaler_config_from_head(), request
        )
        layout = capacity.lay_out(request, demand)
        storage = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="sweep-")))
        machine = live.by_id()[context.get_node_id()]
        yield JoinedCluster(
            layout, machine, storage, live, capacity, request, demand, open_cache_server()
        )


@ray.remote(num_cpus=0, resources={"node:__internal_head__": 0.001})
def _autoscaler_config() -> dict[str, Any] | None:
    return autoscaler_config(ray.get_runtime_context().gcs_address)


def _autoscaler_config_from_head() -> dict[str, Any] | None:
    try:
        return ray.get(_autoscaler_config.remote())
    except RayError as error:
        raise SweepError(
            f"the cluster cannot run sweep's code. Is it installed on every node?\n{error}"
        ) from None


def _connect(address: str) -> None:
    graphs = {key: os.environ[key] for key in ["SWEEP_CUDA_GRAPHS"] if key in os.environ}
    try:
        init_ray(_reachable(address), runtime_env={"env_vars": WORKER_ENVIRONMENT | graphs})
    except AuthenticationError:
        raise InputError(f"the Ray cluster at {address} needs its token. {TOKEN_ADVICE}") from None
    except (ConnectionError, RuntimeError) as error:  # such as another version of Ray or Python
        raise InputError(f"cannot join the Ray cluster at {address}: {error}") from None


def _reachable(address: str) -> str:
    """Ray would go on trying a dead address for minutes."""
    if "://" in address or address == "local":
        raise InputError(
            "--address takes `auto` or HOST:PORT, on a node of the cluster. "
            "From another machine, use `sweep submit`."
        )
    try:
        found = ray_internals.resolve_address(address)
        parts = urlsplit(f"//{found}")
        socket.create_connection((parts.hostname, parts.port or 0), _CONNECT_SECONDS).close()
    except (OSError, ValueError):
        raise InputError(
            f"no Ray cluster answers at --address {address}. Start one with `ray up` or "
            "`ray start --head`, or leave --address out to use this machine."
        ) from None
    return found
