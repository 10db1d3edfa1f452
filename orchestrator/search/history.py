"""A sweep's state, rebuilt from its ledger one event at a time.

Events, in ledger format 1:

    created   About's fields, `given` (dotted keys), `code` (the model's cache entry) and perhaps
              `attempts` (the ids of the sweeps without results that it replaced)
    started   candidates, seconds (the budget), environment
    proposed  number, params
    promoted  number, rung
    epoch     number, fold, epoch, seconds, shared, metrics
    result    number, fold, epochs, score, loss, best_epoch, done, parameters, device
    failed    number, fold, state, reason, traceback
    pardoned  number
    won       number, test, training_images, latency_ms, device and perhaps test_images
    ended     state, error, out_of_time
"""

import statistics
from collections import Counter
from dataclasses import dataclass, field
from itertools import count, takewhile
from typing import Any

from orchestrator.search.ladder import Ladder
from orchestrator.search.ranking import Result
from orchestrator.state.ledger import Event, Ledger
from orchestrator.state.summary import About, Best, CandidateSummary, Summary, SweepStatus
from orchestrator.study.space import Params
from trainables.jobs import REFIT
from trainables.metrics import merit


@dataclass
class Effort:
    """What is known of a candidate beyond its place on the ladder. Counters are by fold."""

    epochs: Counter[int] = field(default_factory=Counter)
    seconds: dict[int, float] = field(default_factory=dict)
    best_epochs: dict[int, int] = field(default_factory=dict)
    devices: dict[int, str] = field(default_factory=dict)
    shared: set[int] = field(default_factory=set)
    rung_seconds: list[float] = field(default_factory=list)
    parameters: int | None = None
    reason: str | None = None


class History:
    def __init__(self, created: Event) -> None:
        self.about = About.model_validate(created.data)
        self.given: frozenset[str] = frozenset(created.data["given"])
        self.code: str | None = created.data["code"]
        self.ids: tuple[str, ...] = (*created.data.get("attempts", ()), self.about.id)
        self.ladder = Ladder(self.about.rungs, self.about.data.validation_images)
        self.params: list[Params] = []
        self.efforts: list[Effort] = []
        self.started: dict[str, Any] = {}  # the latest event of each kind
        self.ended: dict[str, Any] | None = None
        self.won: dict[str, Any] | None = None
        self.looks = 0
        self.results = 0
        self.seconds = 0.0
        self.last = created

    @classmethod
    def replay(cls, ledger: Ledger) -> "History":
        events = ledger.events()
        history = cls(next(events))
        for event in events:
            history.apply(event)
        return history

    def apply(self, event: Event) -> None:
        if event.kind != "started":
            self.seconds += max(event.time - self.last.time, 0)
        self.last, data = event, event.data
        match event.kind:
            case "started":
                self.started, self.ended = data, None
            case "proposed":
                self.params.append(data["params"])
                self.efforts.append(Effort())
                self.ladder.add()
            case "promoted":
                self.ladder.promote(data["number"], data["rung"])
                self._note_rungs(data["number"])
            case "epoch":
                self._apply_epoch(self.efforts[data["number"]], data)
            case "result":
                self._apply_result(self.efforts[data["number"]], data)
            case "failed":
                self.ladder.fail(data["number"], data["state"])
                self.efforts[data["number"]].reason = data["reason"]
            case "pardoned":
                self.ladder.pardon(data["number"])
                self.efforts[data["number"]].reason = None
            case "won":
                self.won = data
                self.looks += data["test"] is not None
            case "ended":
                self.ended = data

    def _apply_epoch(self, effort: Effort, data: dict[str, Any]) -> None:
        fold = data["fold"]
        effort.epochs[fold] = data["epoch"]
        effort.seconds[fold] = effort.seconds.get(fold, 0) + data["seconds"]
        if data["shared"]:
            effort.shared.add(fold)

    def _apply_result(self, effort: Effort, data: dict[str, Any]) -> None:
        self.results += 1
        effort.best_epochs[data["fold"]], effort.parameters = data["best_epoch"], data["parameters"]
        effort.devices[data["fold"]] = data["device"]
        score = merit(self.about.metric, data["score"])
        result = Result(data["epochs"], score, data["loss"], data["done"])
        self.ladder.record(data["number"], data["fold"], result)
        self._note_rungs(data["number"])

    def _note_rungs(self, number: int) -> None:
        times = self.efforts[number].rung_seconds
        times += [round(self.seconds, 2)] * (len(self.ladder.climbers[number].marks) - len(times))

    def state(self, alive: bool) -> SweepStatus:
        """`alive` says whether a driver holds the sweep; a killed one records no end."""
        if self.ended is not None:
            return self.ended["state"]
        return "running" if alive else "interrupted"

    def candidate(self, number: int) -> CandidateSummary:
        climber, effort = self.ladder.climbers[number], self.efforts[number]
        metric = self.about.metric  # merit is its own inverse
        # Folds may finish in any order, and a score's place in the list says which fold it is.
        done = {fold for fold, result in climber.results.items() if result.done}
        folds = takewhile(done.__contains__, count())
        return CandidateSummary(
            number=number,
            params=self.params[number],
            state=self.ladder.state(number),
            folds=[merit(metric, climber.results[fold].merit) for fold in folds],
            epochs=effort.epochs.total() - effort.epochs[REFIT],
            rung_scores=[merit(metric, -mark.demerit) for mark in climber.marks],
            rung_seconds=effort.rung_seconds[: len(climber.marks)],
            loss=climber.marks[-1].loss if climber.marks else None,
            seconds=round(sum(effort.seconds.values()), 3),
            parameters=effort.parameters,
            reason=effort.reason,
        )

    def best(self) -> Best | None:
        if self.won is None:
            return None
        winner, effort = self.candidate(self.won["number"]), self.efforts[self.won["number"]]
        final = REFIT if len(winner.folds) > 1 else 0
        return Best(
            params=winner.params,
            mean=statistics.fmean(winner.folds),
            std=statistics.stdev(winner.folds) if len(winner.folds) > 1 else 0.0,
            looks=self.looks,
            parameters=winner.parameters or 0,
            training_seconds=effort.seconds.get(final, 0),
            shared_device=final in effort.shared,
            **self.won,
        )

    def summary(self, alive: bool) -> Summary:
        return Summary(
            **dict(self.about),
            state=self.state(alive),
            error=(self.ended or {}).get("error"),
            seconds=round(self.seconds, 2),
            environment=self.started.get("environment", {}),
            candidates=[self.candidate(number) for number in range(len(self.params))],
            best=self.best(),
        )
