"""`sweep doctor`: what will train on this machine, on which device and how fast."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from importlib.metadata import version
from typing import Any

from orchestrator.execution.machine import (
    CPU_ADVICE,
    GpuSurvey,
    Machine,
    plan_machine,
    survey_gpus,
)
from orchestrator.execution.slots import Resources
from orchestrator.study.schema import DEFAULT_CANDIDATES
from orchestrator.wording import plural
from trainables.devices.check import Check, CheckFailure, measure
from trainables.devices.host import usable_cores, usable_memory
from trainables.devices.nvidia import Gpu
from trainables.errors import GpuError


@dataclass(frozen=True)
class DeviceFacts:
    """Rates are in images a second, of the default MetENet at batch 128 on 32×32 images."""

    device: str  # its name and precision
    ids: list[str]  # of the NVIDIA GPUs of this kind
    driver: str | None
    eager_rate: float
    graphed_rate: float | None
    graphs: bool
    graphs_off_because: str | None
    rates: dict[int, float]  # over whole short trials, by how many run at once
    trials: int  # at once, by default

    def __str__(self) -> str:
        where = f" (GPU {', '.join(self.ids)}; driver {self.driver})" if self.ids else ""
        lines = [self.device + where]
        if self.ids:
            graphed = f", {self.graphed_rate:,.0f} as CUDA graphs" if self.graphs else ""
            lines.append(f"Training steps: {self.eager_rate:,.0f} images/s eagerly{graphed}")
            if not self.graphs:
                lines.append(f"CUDA graphs are off: {self.graphs_off_because}")
        for count, rate in self.rates.items():
            chosen = " (the default)" if count == self.trials and len(self.rates) > 1 else ""
            lines.append(f"{plural(count, 'short trial')} at once: {rate:,.0f} images/s{chosen}")
        return "\n  ".join(lines)


@dataclass(frozen=True)
class Diagnosis:
    torch: str
    cores: int
    memory_bytes: int
    slots: str | None  # a default run's slots, in words; None if it would be refused
    devices: list[DeviceFacts]
    problems: list[str]
    advice: list[str]

    def as_json(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        memory = f"{self.memory_bytes / 2**30:.0f} GiB"
        lines = [f"torch {self.torch}, with {plural(self.cores, 'core')} and {memory} of memory."]
        if self.devices:
            lines.append("Measured with the default MetENet, at batch 128 on 32×32 images:")
        lines += map(str, self.devices)
        lines += (f"Problem: {problem}" for problem in self.problems)
        lines.append(f"A run trains on {self.slots}." if self.slots else "A run would be refused.")
        return "\n".join(lines + self.advice)


def diagnose(note: Callable[[str], None]) -> Diagnosis:
    try:
        survey = survey_gpus(Resources(), note, afresh=True)
        problems = survey.problems
    except GpuError as error:
        survey, problems = GpuSurvey({}, {}), [str(error)]
    refused = bool(problems) and not survey.working
    machine = plan_machine(
        Resources(gpus=0 if refused else None), DEFAULT_CANDIDATES, survey.working
    )
    kinds: dict[str, list[Gpu]] = {}
    for gpu, check in survey.working.items():
        kinds.setdefault(check.device, []).append(gpu)
    devices = [_facts(survey.working[gpus[0]], gpus) for gpus in kinds.values()]
    if not devices:
        note("Timing a small model, which takes some seconds.")
        if isinstance(result := _measure_slots(machine), CheckFailure):
            refused, problems = True, [*problems, f"training fails: {result.error}"]
        else:
            devices = [_facts(result, [])]
    advice = [CPU_ADVICE] if refused and devices else machine.advice
    if any(check.disturbed for check in survey.working.values()):
        advice.append("Another program was using the GPU, so it is measured again once it is idle.")
    slots = None if refused else machine.layout.describe([machine.node])
    host = version("torch"), usable_cores(), usable_memory()
    return Diagnosis(*host, slots, devices, problems, advice)


def _measure_slots(machine: Machine) -> Check | CheckFailure:
    """Without an NVIDIA GPU there is nothing to choose, so time the slots that a run has."""
    threads = {"OMP_NUM_THREADS": str(machine.layout.threads)}
    return measure([machine.layout.count([machine.node])], machine.environment | threads)


def _facts(check: Check, gpus: list[Gpu]) -> DeviceFacts:
    return DeviceFacts(
        device=check.device,
        ids=[gpu.id for gpu in gpus],
        driver=gpus[0].driver if gpus else None,
        eager_rate=check.eager.rate,
        graphed_rate=check.graphed.rate if check.graphed else None,
        graphs=check.graphs,
        graphs_off_because=check.graph_fault,
        rates=check.rates,
        trials=check.trials,
    )
