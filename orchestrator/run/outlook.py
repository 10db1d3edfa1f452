"""`--dry-run`: check everything, time a few steps here, and forecast."""

import os
import time
from dataclasses import asdict, dataclass, field
from typing import Any
from unittest import mock

from orchestrator.execution.cluster import plan_slots
from orchestrator.run.budget import candidate_budget, is_spent
from orchestrator.run.forecast import Forecast, Work, combine, forecast_text, overrun_text
from orchestrator.run.preparing import Prepared
from orchestrator.run.probing import make_probe
from orchestrator.run.runner import Runner, introduce
from orchestrator.run.sizing import size_filter
from orchestrator.search.history import History
from orchestrator.search.ledger import Event
from orchestrator.search.rungs import Rung
from orchestrator.study.schema import DEFAULT_CANDIDATES
from orchestrator.wording import duration
from trainables.errors import InputError
from trainables.jobs import Failure, Pace, Recorder

_START_SECONDS = 15  # to start Ray and the slots, and to publish at the end


@dataclass(frozen=True)
class SweepOutlook:
    name: str
    candidates: int | None
    rungs: list[Rung]
    epoch_seconds: float
    description: str


@dataclass
class Outlook:
    slots: str
    seconds: float
    least_seconds: float  # for one candidate per sweep
    disk_bytes: float
    deadline: float | None
    sweeps: list[SweepOutlook] = field(default_factory=list)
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
            lines.append(overrun_text(self.least_seconds))
        return "\n".join(lines)


def make_outlook(runner: Runner) -> Outlook:
    from trainables.perform import perform

    order = runner.order
    prepared = runner.prepare(order.sweeps(runner.workspace))
    prepared = [each for each in prepared if not is_spent(each, order.seconds)]
    layout, slots, described = plan_slots(order.resources, max(runner.demand(prepared), 1))
    sweeps, whole, least, disk = [], [], [], 0.0
    on_cpu = order.resources.gpus == 0
    for each in prepared:
        candidates = candidate_budget(each, order.seconds)
        probe = make_probe(each, size_filter(each), candidates)
        with mock.patch.dict(os.environ, {"SWEEP_DEVICE": "cpu"} if on_cpu else {}):
            pace = perform(probe, Recorder(), layout.threads)
        if isinstance(pace, Failure):
            raise InputError(f"{each.sweep.name}: the first candidate cannot train: {pace.reason}")
        assert isinstance(pace, Pace)
        forecast = Forecast(each.stored or _blank_history(each))
        forecast.probed = pace
        whole.append(forecast.whole(candidates or 10**6) or Work())
        least.append(forecast.shortest())
        disk += forecast.disk(candidates or DEFAULT_CANDIDATES)
        description = introduce(each, candidates)
        rungs = each.about.rungs
        sweeps.append(
            SweepOutlook(each.sweep.name, candidates, rungs, pace.epoch_seconds, description)
        )
    seconds, floor = (combine(works).wall(slots) + _START_SECONDS for works in (whole, least))
    seconds = min(seconds, max(order.seconds or seconds, floor))
    return Outlook(described, seconds, floor, disk, order.seconds, sweeps, runner.unavailable)


def _blank_history(prepared: Prepared) -> History:
    return History(Event(1, time.time(), "created", prepared.header))
