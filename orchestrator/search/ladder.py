"""ASHA across epochs and folds, as pure logic: results in, the next task out."""

import bisect
import math
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple, Protocol

from orchestrator.search.ranking import Ranking
from orchestrator.search.rungs import REDUCTION, Rung

# A candidate is clearly behind when its paired deficit exceeds this many standard errors.
BEHIND = 0.75
_FINALISTS = 2  # of each rung


class Task(NamedTuple):
    number: int
    fold: int
    epochs: int


class Host(Protocol):
    """Whoever runs a ladder. It records each decision before telling the ladder of it."""

    def propose(self) -> bool:
        """Add a candidate, or say that no more are to come."""

    def promote(self, number: int, rung: int) -> None: ...

    def affords(self, number: int) -> bool:
        """Whether there is time for a promotion that a winner does not depend on."""


class Ladder(Ranking):
    def __init__(self, rungs: list[Rung], validation_images: int) -> None:
        super().__init__(rungs)
        self.validation_images = validation_images
        self.hurried = False  # time is short, so only the leader goes on
        self._first_full = [rung.epochs for rung in rungs].index(rungs[-1].epochs)

    def wants(self, number: int) -> bool:
        """Whether this candidate's tasks are worth carrying on with."""
        if self.hurried:
            return number == self.leader
        return number in self.climbing or number in self._prospects()

    @property
    def busy(self) -> bool:
        return any(self.wants(number) for number in self.climbing)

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
                if self._untrained(task := Task(number, fold, epochs)):
                    return self._hand_out(task)
        return None

    def _hand_out(self, task: Task) -> Task:
        self.running.add((task.number, task.fold))
        return task

    def _untrained(self, task: Task) -> bool:
        had = self.climbers[task.number].has_trained(task.fold, task.epochs)
        return not had and (task.number, task.fold) not in self.running

    def _owed(self) -> Task | None:
        for number in sorted(self.climbing, key=lambda n: (-self.climbers[n].rung, n)):
            climber = self.climbers[number]
            for fold in range(self.rungs[climber.rung].folds if self.wants(number) else 0):
                # The first fold stops at each rung on its way, to leave a mark there.
                epochs = self.rungs[len(climber.marks) if fold == 0 else climber.rung].epochs
                if self._untrained(task := Task(number, fold, epochs)):
                    return task
        return None

    def _earned(self, host: Host) -> tuple[int, int] | None:
        """ASHA: the best waiting candidate in the top third of its rung, highest rung first.

        A rung promotes no more than a third in all: otherwise those that merely came early would
        add to the number.
        """
        for rung in reversed(range(self.top)):
            third = len(self.ranked[rung]) // REDUCTION
            for number in self._contenders(rung, third if self._promoted_from(rung) < third else 0):
                if host.affords(number):
                    return number, rung + 1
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
            finalists = list(self._contenders(rung, _FINALISTS))
            # The study's defaults may start slowly, and a winner should have had to beat them.
            if self.state(0) == "pruned" and self.climbers[0].rung == rung < self._first_full:
                finalists.append(0)
            for number in finalists:
                if number == self.leader or host.affords(number):
                    return number, rung + 1
        # Any sooner, a weak candidate with quick folds would become the leader.
        return None if self.climbing else self._unclaimed()

    def _unclaimed(self) -> tuple[int, int] | None:
        """A candidate whose folds were all trained ahead of time is complete at no cost."""
        epochs, folds = self.rungs[-1]
        for mark in self.ranked[self._first_full] if folds > 1 else ():
            trained = (
                self.climbers[mark.number].has_trained(fold, epochs) for fold in range(folds)
            )
            if self.state(mark.number) == "pruned" and all(trained):
                return mark.number, self.top
        return None

    def _prospects(self) -> list[int]:
        """Those that may yet need more folds, best first: the next in line at each fold rung."""
        numbers = [n for n in self.climbing if self._full_length(self.climbers[n].rung)]
        for rung in range(self._first_full, self.top):
            in_reach = max(len(self.ranked[rung]) // REDUCTION + 1, _FINALISTS)
            numbers += islice(self._contenders(rung, in_reach), _FINALISTS)
        return sorted(numbers, key=lambda number: self.climbers[number].rank)

    def _last_resort(self) -> tuple[int, int] | None:
        leader = self.leader
        if leader is None or self.climbers[leader].rung == self.top:
            return None
        return leader, self.top

    def _full_length(self, rung: int) -> bool:
        return rung >= self._first_full

    def _contenders(self, rung: int, among: int) -> Iterator[int]:
        """Those of a rung's best that wait there, and are not clearly behind the leader.

        Curves cross, so that is judged only at full length, and always on the same folds.
        """
        ranked = self.ranked[rung]
        if ranked and self._full_length(rung):
            assert self.leader is not None
            demerit = self.climbers[self.leader].marks[rung].demerit
            worst = demerit + BEHIND * self._noise(-demerit, rung)
            among = min(among, bisect.bisect(ranked, worst, key=lambda mark: mark.demerit))
        return (mark.number for mark in ranked[:among] if self.climbers[mark.number].rung == rung)

    def _noise(self, merit: float, rung: int) -> float:
        """A score's standard error, from the number of images.

        It also stands for that of a difference, as two candidates make mostly the same mistakes.
        """
        images = self.validation_images * self.rungs[rung].folds
        if merit < 0:  # a loss
            return math.sqrt(max(-merit, 1 / images) / images)
        share = (merit * images + 2) / (images + 4)  # Agresti and Coull: 50 of 50 is no certainty
        return math.sqrt(share * (1 - share) / images)
