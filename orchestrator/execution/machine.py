"""This machine: which of its GPUs can train, and the slots that a local run gets."""

import os
import platform
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace

from orchestrator.execution.slots import Layout, Node, Resources, lay_out
from orchestrator.wording import plural
from trainables.devices.check import MOST_TRIALS, Check, check_gpu, gpu_environment
from trainables.devices.host import usable_cores, usable_memory
from trainables.devices.nvidia import Gpu, describe_gpu, gpu_ids
from trainables.errors import GpuError, InputError, listed

CPU_ADVICE = "To train on the CPU instead, pass --gpus 0."
_DRIVER_BYTES = 2**30  # for the driver, Ray and the publisher
_LEAST_SLOT_BYTES = 2**29
_APPLE_SLOTS = 2


@dataclass(frozen=True)
class GpuSurvey:
    working: dict[Gpu, Check]  # those that no other program is using come first
    broken: dict[str, str]  # what is wrong, by the id in CUDA_VISIBLE_DEVICES

    @property
    def problems(self) -> list[str]:
        """One line per problem, with all the GPUs that have it."""
        ids: dict[str, list[str]] = {}
        for id, problem in self.broken.items():
            ids.setdefault(problem, []).append(id)
        return [f"GPU {', '.join(each)}: {problem}" for problem, each in ids.items()]


@dataclass(frozen=True)
class Machine:
    node: Node
    layout: Layout
    gpus: dict[Gpu, Check]
    on_cpu: bool  # even if torch could use a GPU

    @property
    def environment(self) -> dict[str, str]:
        """For the processes that train."""
        if not self.gpus:
            return {"SWEEP_DEVICE": "cpu"} if self.on_cpu else {}
        return gpu_environment(*self.gpus)

    @property
    def advice(self) -> list[str]:
        """On what keeps the GPUs from their full speed."""
        layout, node = self.layout, self.node
        if not self.gpus or not layout.slot_bytes:
            return []
        gpus = layout.most_gpus or node.gpus
        wanted = min(gpus * min(check.trials for check in self.gpus.values()), layout.limit)
        advice = []
        if node.cores < wanted:
            advice.append(
                f"This run has only {plural(node.cores, 'core')} to feed {plural(gpus, 'GPU')}, "
                f"and would be faster with {wanted}. Under SLURM, set --cpus-per-task."
            )
        if node.holds(layout.slot_bytes) < wanted:
            needed = (wanted * layout.slot_bytes + _DRIVER_BYTES) / 2**30
            advice.append(
                f"The memory that this run may use holds {plural(layout.on(node), 'slot')}, and "
                f"{needed:.0f} GiB would hold {wanted}. Under SLURM, set --mem."
            )
        return advice


def wants_cpu(request: Resources) -> bool:
    return request.gpus == 0 or os.environ.get("SWEEP_DEVICE") == "cpu"


def has_gpu() -> bool:
    """Whether a run would look for an NVIDIA GPU to train on. None is checked."""
    try:
        return not wants_cpu(Resources()) and bool(gpu_ids())
    except GpuError:
        return False


def survey_gpus(request: Resources, note: Callable[[str], None], afresh: bool = False) -> GpuSurvey:
    """Measure each kind of GPU once, on an idle one if possible. Empty if the CPU is wanted."""
    if wants_cpu(request):
        return GpuSurvey({}, {})
    gpus, working, broken = [], {}, {}
    for id in gpu_ids():
        try:
            gpus.append(describe_gpu(id))
        except GpuError as error:
            broken[id] = str(error)
    seen: set[str] = set()
    for gpu in sorted(gpus, key=lambda gpu: gpu.in_use):
        try:
            working[gpu] = check_gpu(gpu, note, afresh and gpu.name not in seen)
        except GpuError as error:
            broken[gpu.id] = f"{gpu.name}: {error}"
        seen.add(gpu.name)
    return GpuSurvey(working, broken)


def this_machine(request: Resources, demand: int, note: Callable[[str], None]) -> Machine:
    """A machine whose GPUs cannot train is an error: a search on its CPU could take days."""
    try:
        survey = survey_gpus(request, note)
    except GpuError as error:
        raise InputError(f"{error} {CPU_ADVICE}") from None
    if survey.broken and not survey.working:
        raise InputError(listed("no GPU of this machine can train", [*survey.problems, CPU_ADVICE]))
    for problem in survey.problems:
        note(f"Leaving out {problem}")
    machine = plan_machine(request, demand, survey.working)
    for advice in machine.advice:
        note(advice)
    return machine


def plan_machine(request: Resources, demand: int, gpus: dict[Gpu, Check]) -> Machine:
    """More slots than cores are allowed if asked for, as long as they fit in memory."""
    memory, on_cpu = usable_memory(), wants_cpu(request)
    if (request.slots or 0) * _LEAST_SLOT_BYTES > memory:
        raise InputError(
            f"--slots asks for {request.slots}, but the {memory / 2**30:.0f} GiB of memory that "
            f"this run may use hold at most {memory // _LEAST_SLOT_BYTES}."
        )
    cores = max(usable_cores(), request.slots or 1)
    if (sys.platform, platform.machine()) == ("darwin", "arm64") and not on_cpu:
        if (request.gpus or 0) > 1:
            raise InputError(f"--gpus asks for {request.gpus}, but Apple silicon has one GPU.")
        # Every process can use that GPU, so Ray need not count it.
        cores, request = request.slots or _APPLE_SLOTS, replace(request, gpus=None)
    node = Node(cores, len(gpus), max(memory - _DRIVER_BYTES, 0))
    trials = min((check.trials for check in gpus.values()), default=MOST_TRIALS)
    layout = lay_out([node], request, demand, trials)
    if layout.per_gpu > 1 and any(gpu.exclusive for gpu in gpus):
        raise InputError(
            f"--slots asks for {layout.per_gpu} trials to a GPU, but one that is in "
            "exclusive-process mode admits only one."
        )
    return Machine(node, layout, gpus, on_cpu)
