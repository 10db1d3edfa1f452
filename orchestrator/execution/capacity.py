"""The nodes that a cluster has, and those that its autoscaler could add."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ruamel.yaml import YAML

from orchestrator.execution.slots import Layout, Node, Resources, lay_out
from trainables.devices.check import MOST_TRIALS
from trainables.errors import InputError

_UNSEEN_GPU_NODE = Node(cores=4, gpus=1)  # the smallest that clouds commonly rent out


@dataclass(frozen=True)
class Capacity:
    live: list[Node]
    possible: list[Node]  # the live ones included
    unseen: int = 0  # how many of `possible` are guesses, since they have never joined

    def lay_out(self, request: Resources, demand: int, trials: int = MOST_TRIALS) -> Layout:
        """Without a number from the user, slots are shaped for the nodes that are up."""
        try:
            widest = lay_out(self.possible, request, demand, trials)
        except InputError as error:
            absent = f" {self.unseen} listed machine(s) have not joined yet: see `ray status`."
            raise InputError(f"{error}{absent if self.unseen else ''}") from None
        if request.gpus or request.slots:
            return widest
        first = next(node for node in self.possible if widest.on(node))
        nodes = [node for node in self.live if widest.on(node)] or [first]
        return lay_out(nodes, request, demand, trials)


def node_of(resources: Mapping[str, float]) -> Node:
    memory = int(resources["memory"]) if "memory" in resources else None
    return Node(int(resources.get("CPU", 0)), int(resources.get("GPU", 0)), memory)


def find_capacity(
    live: list[Node], config: Mapping[str, Any] | None, request: Resources
) -> Capacity:
    """`config` is the autoscaler's: empty if there is none, and None if it cannot be read."""
    if config is None:  # as under KubeRay, so take the user's word for what can be had
        wanted = [_UNSEEN_GPU_NODE] * (request.gpus or 0) or [Node(1)] * (request.slots or 1)
        return Capacity(live, live if _suffice(live, request) else live + wanted)
    if not config:
        return Capacity(live, live)
    if config["provider"]["type"] == "local":  # its file lists addresses, and no resources
        unseen = max(config["max_workers"] + 1 - len(live), 0)
        return Capacity(live, live + [max(live, key=_size)] * unseen, unseen)
    return Capacity(live, max(_configured(config), live, key=_total))


def autoscaler_config(gcs_address: str) -> dict[str, Any] | None:
    """Call it on the head. Only what `find_capacity` needs: the rest may hold credentials."""
    from orchestrator.execution.ray_internals import autoscaler_file

    try:
        file = autoscaler_file(gcs_address)
    except LookupError:  # KubeRay's autoscaler runs in another container; elsewhere there is none
        return None if "RAY_USAGE_STATS_KUBERAY_IN_USE" in os.environ else {}
    if file is None:
        return {}
    config = YAML(typ="safe").load(file)
    types = {
        label: {key: each[key] for key in ("resources", "max_workers") if key in each}
        for label, each in config["available_node_types"].items()
    }
    return {
        "provider": {"type": config["provider"]["type"]},
        "max_workers": config.get("max_workers", 2),  # Ray's default
        "head_node_type": config["head_node_type"],
        "available_node_types": types,
    }


def _configured(config: Mapping[str, Any]) -> list[Node]:
    """The head, and the largest workers that the limits allow."""
    types, most = config["available_node_types"], config["max_workers"]
    head, workers = config["head_node_type"], []
    for name, each in types.items():
        count = min(each.get("max_workers", 0 if name == head else most), most)
        workers += [node_of(each.get("resources", {}))] * count
    workers = sorted(workers, key=_size, reverse=True)[:most]
    return [node_of(types[head].get("resources", {})), *workers]


def _suffice(nodes: list[Node], request: Resources) -> bool:
    gpus, cores = _total(nodes)
    return gpus >= (request.gpus or 0) and cores >= (request.slots or 1)


def _size(node: Node) -> tuple[int, int]:
    return node.gpus, node.cores


def _total(nodes: list[Node]) -> tuple[int, int]:
    return sum(node.gpus for node in nodes), sum(node.cores for node in nodes)
