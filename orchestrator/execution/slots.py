"""Dividing machines into slots."""

import math
from dataclasses import dataclass

from trainables.devices.check import GPU_SLOT_HOST_BYTES, MOST_TRIALS
from trainables.errors import InputError

_CPU_SLOT_HOST_BYTES = 2**30
_CPU_SLOTS = 8  # per machine; more cores become threads, since a search ends with few trials


@dataclass(frozen=True)
class Resources:
    """What the user asked for."""

    address: str | None = None
    slots: int | None = None
    gpus: int | None = None


@dataclass(frozen=True)
class Node:
    cores: int
    gpus: int = 0
    memory: int | None = None  # bytes of the host's that slots may take, where known

    def holds(self, slot_bytes: int) -> float:
        """How many slots its memory is enough for. One always gets a try."""
        return (
            max(self.memory // slot_bytes, 1)
            if self.memory is not None and slot_bytes
            else math.inf
        )


@dataclass(frozen=True)
class Layout:
    """The size and number of slots. All are alike: Tune reuses a worker only for its own size."""

    threads: int
    per_gpu: int  # 0 for slots on the CPU
    limit: int  # the most slots
    core_share: float = 1  # of a core that each thread reserves; less where GPUs outnumber cores
    slot_bytes: int = 0  # of host memory; 0 where the user has set the number of slots
    most_gpus: int | None = None

    @property
    def resources(self) -> dict[str, float]:
        """Ray counts in ten-thousandths, and rounding up would leave the last slot out."""
        shares = {"cpu": self.threads * self.core_share, "gpu": self.per_gpu and 1 / self.per_gpu}
        return {name: int(10_000 * share) / 10_000 for name, share in shares.items()}

    def on(self, node: Node) -> int:
        fit = min(node.cores / self.resources["cpu"], node.holds(self.slot_bytes))
        return int(min(fit, node.gpus * self.per_gpu) if self.per_gpu else fit)

    def count(self, nodes: list[Node]) -> int:
        return min(sum(self.on(node) for node in nodes), self.limit)

    def gpus_for(self, slots: int, nodes: list[Node]) -> int:
        """How many GPUs these slots use: all that are up, and more only if they must."""
        up = sum(min(node.gpus, math.ceil(self.on(node) / self.per_gpu)) for node in nodes)
        return max(min(slots, up, self.most_gpus or up), math.ceil(slots / self.per_gpu))

    def workers(self, slots: int, nodes: list[Node]) -> int:
        """How many to start. Ray fills one GPU before the next, so spreading takes spare ones."""
        return self.per_gpu * self.gpus_for(slots, nodes) if self.per_gpu else slots

    def describe(self, nodes: list[Node]) -> str:
        slots = self.count(nodes)
        if not self.per_gpu:
            return f"{slots} slot(s), {self.threads} CPU thread(s) each"
        gpus = self.gpus_for(slots, nodes)
        most = "up to " * (slots < gpus * self.per_gpu)
        return f"{slots} slot(s), {most}{self.per_gpu} to a GPU" + f" on {gpus} GPUs" * (gpus > 1)


def lay_out(
    nodes: list[Node], request: Resources, demand: int, trials: int = MOST_TRIALS
) -> Layout:
    """`nodes` are all that there can be, and `demand` is the most trials that could run at once.

    `trials` is how many a GPU runs fastest with.
    """
    gpus, cores = sum(node.gpus for node in nodes), sum(node.cores for node in nodes)
    if (request.gpus or 0) > gpus:
        raise InputError(f"--gpus asks for {request.gpus}, but there can be at most {gpus} GPU(s).")
    gpus = gpus if request.gpus is None else request.gpus
    if gpus:
        with_gpus = [node for node in nodes if node.gpus and node.cores] or [Node(0, 1)]
        layout = _on_gpus(with_gpus, gpus, request, demand, trials)
    else:
        layout = _on_cpus([node for node in nodes if node.cores] or [Node(0)], request, demand)
    if not max(cores, gpus) >= layout.count(nodes) >= (request.slots or 1):
        raise InputError(
            f"{request.slots or 1} slot(s) need a core each, but there can be at most "
            f"{cores} core(s) and {gpus} GPU(s)."
        )
    return layout


def _on_gpus(nodes: list[Node], gpus: int, request: Resources, demand: int, trials: int) -> Layout:
    wanted, slot_bytes = request.slots or demand, 0 if request.slots else GPU_SLOT_HOST_BYTES
    per_gpu = math.ceil(wanted / gpus)
    if request.slots is None:
        fits = (min(node.cores, node.holds(slot_bytes)) // min(node.gpus, gpus) for node in nodes)
        per_gpu = max(int(min(per_gpu, trials, *fits)), 1)
    share = min(1, *(max(node.cores, 1) / (min(node.gpus, gpus) * per_gpu) for node in nodes))
    limit = min(wanted, gpus * per_gpu) if request.gpus else wanted
    return Layout(1, per_gpu, limit, share, slot_bytes, request.gpus)


def _on_cpus(nodes: list[Node], request: Resources, demand: int) -> Layout:
    slot_bytes = 0 if request.slots else _CPU_SLOT_HOST_BYTES
    per_node = math.ceil((request.slots or min(demand, _CPU_SLOTS * len(nodes))) / len(nodes))
    threads = min(node.cores // min(per_node, node.holds(slot_bytes)) for node in nodes)
    return Layout(max(int(threads), 1), 0, request.slots or demand, slot_bytes=slot_bytes)
