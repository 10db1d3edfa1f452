"""Dividing machines into slots."""

import os
import platform
import sys
from dataclasses import dataclass

import psutil

from trainables.errors import InputError

SLOTS_PER_GPU = 4  # a small network leaves a GPU idle between kernels, which neighbours can fill
_GPU_BYTES_PER_SLOT = 4 * 2**30
_HOST_BYTES_PER_SLOT = 2**29
_APPLE_SLOTS = 2
_CPU_SLOTS = 8  # past this many a machine, slots get more threads: the finish has few trials


@dataclass(frozen=True)
class Request:
    """What the user asked for."""

    address: str | None = None
    slots: int | None = None
    gpus: int | None = None


@dataclass(frozen=True)
class Node:
    cores: int
    gpus: int = 0
    gpu_bytes: int | None = None  # of its smallest GPU, where known


@dataclass(frozen=True)
class Layout:
    """Every slot has one shape, because Tune reuses a worker only for an equal request."""

    threads: int
    per_gpu: int  # 0 for slots on the CPU
    limit: int  # on their number

    def on(self, node: Node) -> int:
        fit = node.cores // self.threads
        return min(fit, node.gpus * self.per_gpu) if self.per_gpu else fit

    def count(self, nodes: list[Node]) -> int:
        return min(sum(self.on(node) for node in nodes), self.limit)

    def describe(self, nodes: list[Node]) -> str:
        slots = self.count(nodes)
        each = f"{self.per_gpu} to a GPU" if self.per_gpu else f"{self.threads} CPU thread(s) each"
        return f"{slots} slot(s), {each}"


def lay_out(nodes: list[Node], request: Request, demand: int) -> Layout:
    """`nodes` are all that there can be; `demand` is the most trials that could run at once."""
    gpus = sum(node.gpus for node in nodes)
    if (request.gpus or 0) > gpus:
        raise InputError(f"--gpus asks for {request.gpus}, but there can be at most {gpus} GPU(s).")
    gpus = gpus if request.gpus is None else request.gpus
    wanted = request.slots or demand
    if gpus:
        nodes = [node for node in nodes if node.gpus]
        per_gpu = -(-wanted // gpus)
        if request.slots is None:
            per_gpu = max(min(per_gpu, *(_fit_per_gpu(node) for node in nodes)), 1)
        layout = Layout(1, per_gpu, min(wanted, gpus * per_gpu) if request.gpus else wanted)
    else:
        nodes = [node for node in nodes if node.cores] or [Node(0)]
        per_node = request.slots or min(demand, _CPU_SLOTS * len(nodes))
        threads = min(node.cores for node in nodes) // -(-per_node // len(nodes))
        layout = Layout(max(threads, 1), 0, wanted)
    if layout.count(nodes) < (request.slots or 1):
        cores = sum(node.cores for node in nodes)
        raise InputError(
            f"{request.slots or 1} slot(s) need a core each, but there can be at most "
            f"{cores} core(s) and {gpus} GPU(s)."
        )
    return layout


def _fit_per_gpu(node: Node) -> int:
    by_memory = SLOTS_PER_GPU if node.gpu_bytes is None else node.gpu_bytes // _GPU_BYTES_PER_SLOT
    return min(SLOTS_PER_GPU, node.cores // node.gpus, by_memory)


def this_machine(request: Request) -> Node:
    """More slots than cores are allowed if asked for, as long as they fit in memory."""
    from ray._private.utils import get_num_cpus  # heeds a container's quota

    memory = psutil.virtual_memory().total
    if (request.slots or 0) * _HOST_BYTES_PER_SLOT > memory:
        raise InputError(
            f"--slots asks for {request.slots}, but this machine's {memory / 2**30:.0f} GiB of "
            f"memory hold at most {memory // _HOST_BYTES_PER_SLOT}."
        )
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
    counts = (int(get_num_cpus(override_docker_cpu_warning=True)), psutil.cpu_count(False), allowed)
    cores = max(min((count for count in counts if count), default=1), request.slots or 1)
    if request.gpus == 0 or os.environ.get("SWEEP_DEVICE") == "cpu":
        return Node(cores)
    if (sys.platform, platform.machine()) == ("darwin", "arm64"):  # all slots share its one GPU
        return Node(request.slots or _APPLE_SLOTS)
    sizes = _gpu_sizes()
    return Node(cores, len(sizes), min(sizes, default=None))


def _gpu_sizes() -> list[int]:
    from ray._private.accelerators import NvidiaGPUAcceleratorManager as Nvidia

    if not Nvidia.get_current_node_num_accelerators():
        return []
    import torch  # slow, so only where there is a GPU; it knows which of them it can use

    devices = range(torch.cuda.device_count() if torch.cuda.is_available() else 0)
    return [torch.cuda.get_device_properties(device).total_memory for device in devices]
