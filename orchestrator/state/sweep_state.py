"""A sweep's state, folded from its ledger one event at a time.

Events, in ledger format 1:

    created   About's fields, `given` (dotted keys), `code` and `recipe_code` (cache entries) and
              perhaps `attempts` (the ids of the sweeps without any work that it replaced), or for
              an ensemble `pool` (what it was chosen from) and `looks` (by those that it replaced)
    started   candidates, seconds (the budget), environment; perhaps validation_size, and `ranges`
              (new ones, by dotted key) with least_candidates (the budget that they bring)
    proposed  number, params
    promoted  number, rung and perhaps `audit` (true if a pruned candidate goes on as a check)
    epoch     number, fold, epoch, seconds, shared, metrics
    result    number, fold, epochs, score, loss, best_epoch, done, parameters, device
    failed    number, fold, state, reason, traceback
    pardoned  number (of a failed candidate, which is retried)
    won       number, test, training_images, latency_ms, device and perhaps test_images, revision,
              latency_range_ms and input_sizes; if a deadline cut it short, also ending, shortened,
              folds, training_seconds and for a rush `epochs` and `parameters`
    ended     state, error, out_of_time
    repeated  repeat (from 1), seed, test (null if it diverged): the winner, with another seed
"""

import statistics
from typing import Any, Self

from orchestrator.state.ledger import Event, Ledger
from orchestrator.state.search_state import RUSH, Ending, FoldScore, SearchState
from orchestrator.state.summary import (
    About,
    Best,
    CandidateSummary,
    Repeat,
    Summary,
    SweepStatus,
    winner_key,
)
from orchestrator.study.functions import ByFunction
from trainables.jobs import REFIT, Epoch
from trainables.metrics import merit


class SweepState(SearchState):
    def __init__(self, created: Event) -> None:
        self.about = About.model_validate(created.data)
        super().__init__(self.about.rungs, self.about.data.validation_images)
        self.from_scratch = self.about.origin == "scratch"
        self.given: frozenset[str] = frozenset(created.data["given"])
        self.code: str | None = created.data["code"]
        self.recipe_code: ByFunction = created.data.get("recipe_code", {})
        self.ids: tuple[str, ...] = (*created.data.get("attempts", ()), self.about.id)
        self.started: dict[str, Any] = {}  # the data of the latest event of each kind
        self.ended: dict[str, Any] | None = None
        self.won: dict[str, Any] | None = None
        self.winners: list[int] = []  # the last is the present one
        self.repeats: dict[int, Repeat] = {}  # of the present winner
        self.least_candidates = 0  # since its ranges last changed
        self.pool: str | None = created.data.get("pool")
        self.looks: int = created.data.get("looks", 0)  # at the test set
        self.last_event = created

    @classmethod
    def read(cls, ledger: Ledger) -> Self:
        events = ledger.events()
        state = cls(next(events))
        for event in events:
            state.apply(event)
        return state

    def apply(self, event: Event) -> None:
        if event.kind not in ("started", "repeated"):  # either may follow a long pause
            self.seconds += max(event.time - self.last_event.time, 0)
        self.last_event, data = event, event.data
        match event.kind:
            case "started":
                self._apply_start(data)
            case "proposed":
                self.add(data["params"])
            case "promoted":
                self.promote(data["number"], data["rung"], data.get("audit", False))
            case "epoch":
                epoch = Epoch(data["epoch"], data["seconds"], data["metrics"])
                self.record_epoch(data["number"], data["fold"], epoch, data["shared"])
            case "result":
                self._apply_result(data)
            case "failed":
                self.fail(data["number"], data["state"], data["reason"])
            case "pardoned":
                self.retry(data["number"])
            case "won":
                self.won = {"revision": 0} | data
                self.winners.append(data["number"])
                self.repeats = {}
                self.looks += data["test"] is not None
            case "ended":
                self.ended = data
            case "repeated":
                self.repeats[data["repeat"]] = Repeat(**data)

    def _apply_start(self, data: dict[str, Any]) -> None:
        self.started, self.ended = data, None
        self.validation_size = data.get("validation_size", self.validation_size)
        if "ranges" in data:
            study = self.about.study.with_values(data["ranges"])
            self.about = self.about.model_copy(update={"study": study})
            self.least_candidates = data["least_candidates"]

    def _apply_result(self, data: dict[str, Any]) -> None:
        values = {name: data[name] for name in FoldScore._fields}
        values["score"] = merit(self.about.metric, data["score"])
        self.candidates[data["number"]].parameters = data["parameters"]
        self.record_score(data["number"], data["fold"], FoldScore(**values))

    @property
    def has_work(self) -> bool:
        """Whether replacing the sweep would lose anything. Epochs that diverged are no loss."""
        trained = (each.epochs for each in self.candidates if each.failure != "diverged")
        return bool(self.results or self.won) or any(trained)

    @property
    def full_ending(self) -> Ending:
        return Ending(self.rungs[-1].folds, refit=self.about.study.data.folds > 1)

    @property
    def won_ending(self) -> Ending | None:
        return None if self.won is None else Ending(*self.won.get("ending", self.full_ending))

    @property
    def cut_short(self) -> bool:
        """Whether it lacks a winner with the full ending."""
        return self.won_ending != self.full_ending

    @property
    def winner_key(self) -> str | None:
        return None if self.won is None else winner_key(self.won["number"], self.won["revision"])

    def last_rush(self, number: int) -> dict[str, Any]:
        """The stored winner's facts, if it is a rush of this candidate."""
        if self.won is not None and self.won_ending == RUSH and self.won["number"] == number:
            return self.won
        return {"epochs": 0, "training_seconds": 0, "folds": []}

    def would_improve(self, number: int, ending: Ending) -> bool:
        """Whether this leader, with this ending, would be a better winner than any stored one."""
        if (stored := self.won_ending) is None:
            return True
        if ending == stored:  # a rushed model trains further
            return number != self.winners[-1] or stored == RUSH
        return ending.quality > stored.quality

    def sweep_status(self, alive: bool) -> SweepStatus:
        """`alive` says whether a process is running the sweep; a killed one records no end."""
        if self.ended is not None:
            return self.ended["state"]
        return "running" if alive else "interrupted"

    def candidate_summary(self, number: int) -> CandidateSummary:
        candidate, metric = self.candidates[number], self.about.metric
        scores = candidate.rung_scores
        # Folds may finish in any order, but a score's place in the list must say which fold it is.
        folds: list[float] = []
        while (latest := candidate.trial(len(folds)).latest) and latest.done:
            folds.append(merit(metric, latest.score))  # `merit` is its own inverse
        return CandidateSummary(
            number=number,
            params=candidate.params,
            state=self.status(number),
            folds=folds,
            epochs=candidate.epochs - candidate.trial(REFIT).epochs,
            rung_scores=[merit(metric, each.score) for each in scores],
            rung_seconds=candidate.rung_seconds[: len(scores)],
            loss=scores[-1].loss if scores else None,
            seconds=round(candidate.seconds, 3),
            parameters=candidate.parameters,
            reason=candidate.reason,
            audited=number in self.audited,
        )

    def best(self) -> Best | None:
        if self.won is None:
            return None
        winner = self.candidate_summary(self.won["number"])
        final = self.candidates[winner.number].trial(REFIT if self.full_ending.refit else 0)
        won: dict[str, Any] = {"folds": winner.folds, "training_seconds": final.seconds} | self.won
        folds, planned = won["folds"], self.about.study.data.folds
        if self.about.study.is_ensemble and len(folds) < planned:  # as one of its members was
            won["shortened"] = f"validated on {len(folds)} of {planned} folds"
        return Best(
            params=winner.params,
            mean=statistics.fmean(folds),
            std=statistics.stdev(folds) if len(folds) > 1 else 0.0,
            looks=self.looks,
            repeats=[self.repeats[each] for each in sorted(self.repeats)],
            shared_device=final.shared_device,
            **{"parameters": winner.parameters or 0} | won,
        )

    def summary(self, alive: bool) -> Summary:
        return Summary(
            **dict(self.about),
            state=self.sweep_status(alive),
            error=(self.ended or {}).get("error"),
            seconds=round(self.seconds, 2),
            environment=self.started.get("environment", {}),
            candidates=[self.candidate_summary(each.number) for each in self.candidates],
            best=self.best(),
        )
