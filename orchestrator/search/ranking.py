"""Where each candidate stands on the rungs, from the results so far."""

import bisect
from dataclasses import dataclass, field
from statistics import fmean
from typing import Literal, NamedTuple

from orchestrator.search.rungs import Rung

State = Literal["complete", "pruned", "diverged", "failed", "unfinished"]


class Result(NamedTuple):
    """A fold's latest. Merit is its score on a scale where more is better."""

    epochs: int
    merit: float
    loss: float
    done: bool


class Mark(NamedTuple):
    """A candidate's place in one rung; marks sort best first."""

    demerit: float
    loss: float
    number: int


@dataclass
class Climber:
    number: int
    rung: int = 0  # the highest that it has been promoted to
    results: dict[int, Result] = field(default_factory=dict)
    marks: list[Mark] = field(default_factory=list)  # one for each rung that it has completed
    failure: Literal["diverged", "failed"] | None = None
    former_marks: list[Mark] = field(default_factory=list)  # those it had when it failed

    def has_trained(self, fold: int, epochs: int) -> bool:
        result = self.results.get(fold)
        return result is not None and (result.done or result.epochs >= epochs)

    @property
    def rank(self) -> tuple[int, Mark]:
        """Sorts best first, by (rung, score)."""
        return -len(self.marks), self.marks[-1] if self.marks else Mark(0, 0, self.number)


class Ranking:
    def __init__(self, rungs: list[Rung]) -> None:
        self.rungs, self.top = rungs, len(rungs) - 1
        self.climbers: list[Climber] = []
        self.ranked: list[list[Mark]] = [[] for _ in rungs]
        self.climbing: set[int] = set()  # promoted to a rung that they have yet to complete
        self.running: set[tuple[int, int]] = set()  # (number, fold)

    def add(self) -> None:
        self.climbing.add(len(self.climbers))
        self.climbers.append(Climber(len(self.climbers)))

    def promote(self, number: int, rung: int) -> None:
        self.climbers[number].rung = rung
        self.climbing.add(number)
        self._settle(self.climbers[number])

    def record(self, number: int, fold: int, result: Result) -> None:
        self.release(number, fold)
        self.climbers[number].results[fold] = result
        self._settle(self.climbers[number])

    def fail(self, number: int, failure: Literal["diverged", "failed"]) -> None:
        climber = self.climbers[number]
        climber.failure = failure
        for ranked, mark in zip(self.ranked, climber.marks, strict=False):
            ranked.remove(mark)
        climber.former_marks, climber.marks = climber.marks, []
        self.climbing.discard(number)

    def pardon(self, number: int) -> None:
        """Let a failed candidate go on from where it was."""
        climber = self.climbers[number]
        climber.failure, climber.marks = None, climber.former_marks
        for ranked, mark in zip(self.ranked, climber.marks, strict=False):
            bisect.insort(ranked, mark)
        self.promote(number, climber.rung)

    def release(self, number: int, fold: int) -> None:
        """The task ended without a result, and may be handed out again."""
        self.running.discard((number, fold))

    def _settle(self, climber: Climber) -> None:
        while not climber.failure and len(climber.marks) <= climber.rung:
            epochs, folds = self.rungs[len(climber.marks)]
            if not all(climber.has_trained(fold, epochs) for fold in range(folds)):
                return
            results = [climber.results[fold] for fold in range(folds)]
            merit, loss = fmean(r.merit for r in results), fmean(r.loss for r in results)
            mark = Mark(-round(merit, 12), loss, climber.number)  # rounded, so that ties are ties
            bisect.insort(self.ranked[len(climber.marks)], mark)
            climber.marks.append(mark)
        self.climbing.discard(climber.number)

    def state(self, number: int) -> State:
        climber = self.climbers[number]
        if climber.failure:
            return climber.failure
        if number in self.climbing:
            return "unfinished"
        return "complete" if climber.rung == self.top else "pruned"

    @property
    def leader(self) -> int | None:
        """The best by (rung, score), or before any score the oldest."""
        best = next((ranked[0] for ranked in reversed(self.ranked) if ranked), None)
        return best.number if best else min(self.climbing, default=None)

    @property
    def winner(self) -> int | None:
        """The best of those that have completed all folds."""
        return self.ranked[-1][0].number if self.ranked[-1] else None
