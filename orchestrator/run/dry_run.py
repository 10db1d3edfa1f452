"""`--dry-run`: check everything, time a few steps here, and forecast."""

import time
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from orchestrator.execution.cluster import open_cluster
from orchestrator.execution.machine import Machine, plan_machine, this_machine
from orchestrator.execution.slots import Resources
from orchestrator.run.budget import candidate_budget, has_used_budget
from orchestrator.run.command import RunCommand, introduce
from orchestrator.run.constraints import SizeFilter
from orchestrator.run.deadline import Deadline
from orchestrator.run.observer import forecast_text, shortening_text
from orchestrator.run.preparing import Prepared
from orchestrator.run.probing import make_probe, take_probe
from orchestrator.search.cost_model import CostModel, Work, combine
from orchestrator.search.portfolio import Portfolio
from orchestrator.state.ledger import Event
from orchestrator.state.search_state import Rung
from orchestrator.state.sweep_state import SweepState
from orchestrator.study.schema import DEFAULT_CANDIDATES
from orchestrator.wording import duration
from trainables.environment import environment
from trainables.errors import InputError
from trainables.jobs import Failure, Notice, ProbeJob, ProbeResult, Recorder

_START_SECONDS = 15  # to start Ray and the slots, and to publish at the end


@dataclass(frozen=True)
class SweepForecast:
    name: str
    candidates: int | None
    rungs: list[Rung]
    epoch_seconds: float
    description: str


@dataclass
class DryRun:
    slots: str
    seconds: float
    least_seconds: float  # for one candidate per sweep
    disk_bytes: float
    deadline: float | None
    sweeps: list[SweepForecast] = field(default_factory=list)
    unavailable: dict[str, str] = field(default_factory=dict)

    def as_json(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        lines = [
            f"{s.description}\n  about {duration(s.epoch_seconds)} an epoch" for s in self.sweeps
        ]
        lines.append(f"Slots: {self.slots}.")
        lines.append(forecast_text(self.seconds, self.disk_bytes))
        if self.deadline is not None and self.least_seconds > self.deadline:
            lines.append(shortening_text(self.least_seconds))
        return "\n".join(lines)


def dry_run(command: RunCommand) -> DryRun:
    request = command.request
    prepared = command.prepare(request.sweeps(command.workspace))
    finished = [each for each in prepared if has_used_budget(each, request.seconds)]
    repeats = [
        CostModel(each.stored).repeat_work(request.seeds) for each in finished if each.stored
    ]
    seeds = (request.seeds - 1) * len(prepared)
    prepared = [each for each in prepared if not has_used_budget(each, request.seconds)]
    machine, slots, described = _plan(command, max(command.demand(prepared), seeds, 1))
    sweeps, whole, least, disk = [], [], [], 0.0
    notices: dict[str, None] = {}
    for each in prepared:
        candidates = candidate_budget(each, request.seconds)
        accepts = SizeFilter(each, Deadline(None), command.observer.note)
        probe = make_probe(each, accepts, candidates)
        timing, new_notices = _time(probe, machine)
        notices |= dict.fromkeys(new_notices)
        if isinstance(timing, Failure):
            raise InputError(
                f"{each.sweep.name}: the first candidate cannot train: {timing.reason}"
            )
        costs = CostModel(each.stored or _blank_state(each))
        take_probe(costs, probe, timing)
        least.append(costs.leader_alone())
        repeats.append(costs.repeat_work(request.seeds))
        disk += costs.disk_bytes(candidates or DEFAULT_CANDIDATES)
        description = introduce(each, candidates)
        whole.append(_whole_search(each, costs, accepts, candidates))
        rungs = each.about.rungs
        if not accepts.accepted_any and not costs.state.candidates:
            raise InputError(f"{each.sweep.name}: {accepts.refusal()}")
        sweeps.append(
            SweepForecast(each.sweep.name, candidates, rungs, timing.epoch_seconds, description)
        )
    for notice in notices:
        command.observer.note(notice)
    seconds, floor = (
        combine(works).wall_seconds(slots) + _START_SECONDS for works in (whole, least)
    )
    seconds += combine(repeats).wall_seconds(slots)
    seconds = min(seconds, request.seconds or seconds)
    return DryRun(described, seconds, floor, disk, request.seconds, sweeps, command.unavailable)


def _whole_search(
    prepared: Prepared, costs: CostModel, accepts: SizeFilter, candidates: int | None
) -> Work:
    """A portfolio's proposals do not depend on scores much, so they are added to `costs.state`."""
    state = costs.state
    if prepared.study.is_portfolio:
        portfolio = Portfolio(prepared.study.space, accepts)
        while (
            len(state.candidates) != candidates and (params := portfolio.propose(state)) is not None
        ):
            state.add(params)
        return costs.committed()
    return costs.whole_search(candidates or 10**6) or Work()


def _plan(command: RunCommand, demand: int) -> tuple[Machine, int, str]:
    """This machine, which does the timing, and the run's slots as a number and in words."""
    resources, note = command.request.resources, command.observer.note
    if resources.address is None:
        machine = this_machine(resources, demand, note)
        nodes = [machine.node]
        return machine, machine.layout.count(nodes), machine.layout.describe(nodes)
    with open_cluster(resources, demand, note) as cluster:
        here = plan_machine(Resources(gpus=0 if resources.gpus == 0 else None), demand, {})
        return replace(here, layout=cluster.layout), cluster.target(), cluster.describe()


def _time(probe: ProbeJob, machine: Machine) -> tuple[ProbeResult | Failure, list[str]]:
    """Time the probe as if all slots were busy. Also returns its notices for the user."""
    from trainables.run_job import run_job

    check = next(iter(machine.gpus.values()), None)
    link = Recorder(graphs=check is not None and check.graphs)
    with environment(machine.environment):
        timing = run_job(probe, link, machine.layout.threads)
    assert isinstance(timing, ProbeResult | Failure)
    if isinstance(timing, ProbeResult) and check is not None:
        slowdown = check.slowdown(machine.layout.per_gpu)
        timing = replace(timing, epoch_seconds=slowdown * timing.epoch_seconds)
    return timing, [message.text for message in link.messages if isinstance(message, Notice)]


def _blank_state(prepared: Prepared) -> SweepState:
    return SweepState(Event(1, time.time(), "created", prepared.header))
