"""ASHA across epochs and folds, as pure logic: results in, the next task out."""

import bisect
import math
from dataclasses import dataclass, field
from statistics import fmean
from typing import Literal, NamedTuple, Protocol

from orchestrator.search.rungs import REDUCTION, Rung

State = Literal["complete", "pruned", "diverged", "failed", "unfinished"]

# A candidate is clearly behind when its paired deficit exceeds this many standard errors.
BEHIND = 0.75
_FINALISTS = 2  # of each rung


class Task(NamedTuple):
    number: int
    fold: int
    epochs: int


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

    @property
    def rank(self) -> tuple[int, Mark]:
        """Sorts best first, by (rung, score)."""
        return -len(self.marks), self.marks[-1] if self.marks else Mark(0, 0, self.number)


class Host(Protocol):
    """Whoever runs a ladder. It records each decision before telling the ladder of it."""

    def propose(self) -> bool:
        """Add a candidate, or say that no more are to come."""

    def promote(self, number: int, rung: int) -> None: ...

    def affords(self, number: int) -> bool:
        """Whether there is time for a promotion that a winner does not depend on."""


class Ladder:
    def __init__(self, rungs: list[Rung], validation_images: int) -> None:
        self.rungs, self.top = rungs, len(rungs) - 1
        self.validation_images = validation_images
        self._first_full = [rung.epochs for rung in rungs].index(rungs[-1].epochs)
        self.climbers: list[Climber] = []
        self.ranked: list[list[Mark]] = [[] for _ in rungs]
        self.climbing: set[int] = set()  # promoted to a rung that they have yet to complete
        self.running: set[tuple[int, int]] = set()  # (number, fold)
        self.hurried = False  # time is short, so only the leader goes on

    # What has happened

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
            results = [r for fold, r in climber.results.items() if fold < folds]
            if sum(result.done or result.epochs >= epochs for result in results) < folds:
                return
            merit, loss = fmean(r.merit for r in results), fmean(r.loss for r in results)
            mark = Mark(-round(merit, 12), loss, climber.number)  # rounded, so that ties are ties
            bisect.insort(self.ranked[len(climber.marks)], mark)
            climber.marks.append(mark)
        self.climbing.discard(climber.number)

    # Where things stand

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

    def wants(self, number: int) -> bool:
        """Whether this candidate's tasks are worth carrying on with."""
        if self.hurried:
            return number in self.climbing and number == self.leader
        return number in self.climbing or number in self._prospects()

    @property
    def busy(self) -> bool:
        return any(self.wants(number) for number in self.climbing)

    # What to do next

    def next_task(self, host: Host) -> Task | None:
        """None, while the ladder is not busy, means that the search is over."""
        while (task := self._owed()) is None:
            if self.hurried:
                promotion = self._last_resort()
            elif (promotion := self._earned(host)) is None:
                if host.propose():
                    continue
                promotion = self._finishing(host)
            if promotion is not None:
                host.promote(*promotion)
            elif not (self.hurried and self.leader is None and host.propose()):
                return None
        return self._hand_out(task)

    def task_ahead(self, leader_only: bool = False) -> Task | None:
        """For a slot that would stand idle: a fold that the finish may yet call for.

        The search does not wait for it, unless its candidate is promoted that far.
        """
        epochs, folds = self.rungs[-1]
        for number in self._prospects() if self.busy and not self.hurried else ():
            for fold in range(1, folds if number == self.leader or not leader_only else 0):
                if self._open(task := Task(number, fold, epochs)):
                    return self._hand_out(task)
        return None

    def _hand_out(self, task: Task) -> Task:
        self.running.add((task.number, task.fold))
        return task

    def _open(self, task: Task) -> bool:
        result = self.climbers[task.number].results.get(task.fold)
        had = result is not None and (result.done or result.epochs >= task.epochs)
        return not had and (task.number, task.fold) not in self.running

    def _owed(self) -> Task | None:
        for number in sorted(self.climbing, key=lambda n: (-self.climbers[n].rung, n)):
            climber = self.climbers[number]
            for fold in range(self.rungs[climber.rung].folds if self.wants(number) else 0):
                # The first fold stops at each rung on its way, to leave a mark there.
                epochs = self.rungs[len(climber.marks) if fold == 0 else climber.rung].epochs
                if self._open(task := Task(number, fold, epochs)):
                    return task
        return None

    def _earned(self, host: Host) -> tuple[int, int] | None:
        """ASHA: the best waiting candidate in the top third of its rung, highest rung first.

        A rung promotes no more than a third in all: otherwise those that merely came early would
        add to the number.
        """
        for rung in reversed(range(self.top)):
            third = len(self.ranked[rung]) // REDUCTION
            for mark in self.ranked[rung][: third if self._promoted_from(rung) < third else 0]:
                if self._contends(mark, rung) and host.affords(mark.number):
                    return mark.number, rung + 1
        return None

    def _promoted_from(self, rung: int) -> int:
        climbers = (self.climbers[number] for number in self.climbing)
        under_way = sum(len(climber.marks) - 1 <= rung < climber.rung for climber in climbers)
        return len(self.ranked[rung + 1]) + under_way

    def _finishing(self, host: Host) -> tuple[int, int] | None:
        """With no more to propose: each rung's best two go on if they contend, lowest rung first,
        so that no folds are spent on a leader that a latecomer overtakes.
        """
        lowest = min((len(self.climbers[n].marks) for n in self.climbing), default=self.top)
        for rung, ranked in enumerate(self.ranked[: self.top]):
            awaited = lowest <= rung and (len(ranked) < REDUCTION or self._full_length(rung))
            if awaited or not ranked:
                continue
            # The study's defaults may start slowly, and a winner should have had to beat them.
            defaults = [] if self._full_length(rung) else self.climbers[0].marks[rung : rung + 1]
            for mark in ranked[:_FINALISTS] + defaults:
                needed = mark.number == self.leader
                if self._contends(mark, rung) and (needed or host.affords(mark.number)):
                    return mark.number, rung + 1
        return self._unclaimed()

    def _unclaimed(self) -> tuple[int, int] | None:
        """A candidate whose folds were all trained ahead of time is complete at no cost."""
        folds = self.rungs[-1].folds
        for mark in self.ranked[self._first_full]:
            results = self.climbers[mark.number].results.values()
            if self.state(mark.number) == "pruned" and sum(r.done for r in results) == folds > 1:
                return mark.number, self.top
        return None

    def _prospects(self) -> list[int]:
        """Those that may yet need more folds, best first."""
        climbing = [n for n in self.climbing if self._full_length(self.climbers[n].rung)]
        waiting = [
            mark.number
            for rung in range(self._first_full, self.top)
            for mark in self.ranked[rung][:_FINALISTS]
            if self._contends(mark, rung)
        ]
        return sorted(climbing + waiting, key=lambda number: self.climbers[number].rank)

    def _last_resort(self) -> tuple[int, int] | None:
        leader = self.leader
        if leader is None or self.climbers[leader].rung == self.top:
            return None
        return leader, self.top

    def _full_length(self, rung: int) -> bool:
        return rung >= self._first_full

    def _contends(self, mark: Mark, rung: int) -> bool:
        """Whether it waits at this rung, and is not clearly behind the leader on the same folds.

        Curves cross, so that is judged only at full length.
        """
        if self.climbers[mark.number].rung != rung:
            return False
        if not self._full_length(rung):
            return True
        assert self.leader is not None
        ahead = self.climbers[self.leader].marks[rung]
        return mark.demerit - ahead.demerit <= BEHIND * self._noise(-ahead.demerit, rung)

    def _noise(self, merit: float, rung: int) -> float:
        """The standard error of a difference between two candidates, from the number of images."""
        images = self.validation_images * self.rungs[rung].folds
        if merit < 0:  # a loss
            return math.sqrt(max(-merit, 1 / images) / images)
        share = (merit * images + 2) / (images + 4)  # Agresti and Coull: 50 of 50 is no certainty
        return math.sqrt(share * (1 - share) / images)
