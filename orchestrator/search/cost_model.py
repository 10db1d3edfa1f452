"""How much time and disk a sweep still needs, from the pace of its candidates so far."""

import math
from dataclasses import astuple, dataclass, replace

from orchestrator.search.audit import AUDIT_SHARE
from orchestrator.search.ladder import REDUCTION
from orchestrator.state.search_state import Rung, first_full_rung
from orchestrator.state.sweep_state import SweepState
from trainables.jobs import REFIT, ProbeResult, typical_cost

_TRIAL_SECONDS = 0.05  # to hand a trial out and build its model
_EVIDENCE_SECONDS = 3.0
_RECORD_BYTES = 4e6  # of the ledger, the evidence and MLflow's database
_RECENT = 50  # candidates whose pace predicts that of the next
_CAUTION = 1.15  # on a forecast that a deadline depends on


@dataclass(frozen=True)
class Work:
    """Seconds of training, divided by how well slots can share them."""

    parallel: float = 0  # which slots can share
    serial: float = 0  # which follows on one slot: the refit and the test
    longest_trial: float = 0  # within `parallel`; no number of slots makes it shorter

    def wall_seconds(self, slots: int) -> float:
        return max(self.parallel / max(slots, 1), self.longest_trial) + self.serial


def combine(works: list[Work]) -> Work:
    """Of sweeps that share slots. One sweep's serial work overlaps the others' work."""
    serial = max((work.serial for work in works), default=0)
    longest = max((work.longest_trial + work.serial - serial for work in works), default=0)
    return Work(sum(work.parallel + work.serial for work in works) - serial, serial, longest)


def expected_at(rungs: list[Rung], candidates: int) -> list[float]:
    """How many candidates reach each rung."""
    # At the end a rung's best two go on, and often the defaults. Fewer get more folds.
    finalists = [2.5 if rung.folds == 1 else 1.5 for rung in rungs]
    counts = [max(candidates / REDUCTION**at, least) for at, least in enumerate(finalists)]
    full = first_full_rung(rungs)
    epochs = sum(counts[at] * rungs[at].epochs for at in range(full + 1))
    audits = AUDIT_SHARE * epochs // rungs[-1].epochs if full else 0
    return [min(count + audits * (at <= full), candidates) for at, count in enumerate(counts)]


class CostModel:
    def __init__(self, state: SweepState) -> None:
        self.state = state
        self.probe: ProbeResult | None = None  # timings from before the first trial
        self._typical: tuple[int, float | None] = (-1, None)  # with the results that it is for

    @property
    def epoch_seconds(self) -> float | None:
        """Of a candidate yet to come. None until something has been timed."""
        if self._typical[0] != self.state.results or self._typical[1] is None:
            recent = range(len(self.state.candidates))[-_RECENT:]
            paces = [pace for number in recent if (pace := self._measured_pace(number))]
            paces += [self.probe.epoch_seconds] * 2 if self.probe else []
            self._typical = self.state.results, typical_cost(paces) if paces else None
        return self._typical[1]

    def whole_search(self, candidates: int) -> Work | None:
        """All that is left of a search of so many candidates."""
        if (pace := self.epoch_seconds) is None:
            return None
        state, rungs = self.state, self.state.rungs
        start = _TRIAL_SECONDS + (self.probe.trial_seconds if self.probe else 0)
        seconds = sum(self._seconds_to(n, state.candidates[n].rung) for n in state.unfinished)
        for rung, count in enumerate(expected_at(rungs, candidates)):
            added = rungs[rung].cost - (rungs[rung - 1].cost if rung else 0)
            promoted = sum(candidate.rung >= rung for candidate in state.candidates)
            trials = max(rungs[rung].folds - (rungs[rung - 1].folds if rung else 0), 1)
            if len(state.candidates) >= REDUCTION ** (rung + 1):  # more than a third may go on
                count = max(count, candidates * promoted / len(state.candidates))
            seconds += max(count - promoted, 0) * (added * pace + trials * start)
        committed = self.committed()
        return replace(committed, parallel=max(seconds + self._setup(), committed.parallel))

    def committed(self, challenger: int | None = None, rung: int = 0) -> Work:
        """To end with a winner: the rungs under way, the leader's other folds, and the refit.

        With `challenger` (which may be the next number to propose), also its way to `rung`, and the
        rest of the way for whichever of it and the leader is slower.
        """
        state = self.state
        goals = {number: state.candidates[number].rung for number in state.unfinished}
        if challenger is not None:
            goals[challenger] = rung
        seconds = sum(self._seconds_to(*goal) for goal in goals.items()) + self._setup()
        ends = [self._finish(n, goals.get(n)) for n in {state.leader, challenger} if n is not None]
        slowest = Work(*map(max, zip(*map(astuple, ends or [self.leader_alone()]), strict=True)))
        return replace(slowest, parallel=seconds + slowest.parallel)

    def leader_alone(self) -> Work:
        """The least that gives a winner."""
        leader = self.state.leader
        finish = self._finish(len(self.state.candidates) if leader is None else leader, None)
        return replace(finish, parallel=finish.parallel + self._setup())

    def disk_bytes(self, candidates: int) -> float:
        """For waiting candidates' checkpoints, and the winner here and in MLflow."""
        each = self.probe.checkpoint_bytes if self.probe else 0
        budget = self.state.about.study.search.checkpoint_gb * 1e9
        return min(candidates * each, budget) + each + _RECORD_BYTES

    def _finish(self, number: int, after: int | None) -> Work:
        """The candidate's way to the end, from where it stands or from the rung `after`."""
        epochs, folds = self.state.rungs[-1]
        counted = 0 if after is None else self._seconds_to(number, after)
        behind = max(epochs - min(self._trained(number, fold) for fold in range(folds)), 0)
        seconds = self._seconds_to(number, self.state.top) - counted
        return Work(seconds, self._finalizing(number), behind * self._pace(number))

    def _finalizing(self, number: int) -> float:
        """The refit, which sees more images than a fold, and then the test and the evidence."""
        if self.state.won is not None and self.state.won["number"] == number:
            return 0
        epochs, folds = self.state.rungs[-1]
        refit = (epochs - self._trained(number, REFIT)) * folds / (folds - 1) if folds > 1 else 0
        testing = self.state.about.images.test * (self.probe.image_seconds if self.probe else 0)
        return (refit + 0.5) * self._pace(number) + testing + _EVIDENCE_SECONDS

    def _setup(self) -> float:
        return self.probe.setup_seconds if self.probe and not self.state.results else 0

    def _measured_pace(self, number: int) -> float | None:
        if number >= len(self.state.candidates):
            return None
        candidate = self.state.candidates[number]
        return candidate.seconds / candidate.epochs if candidate.epochs else None

    def _pace(self, number: int) -> float:
        return self._measured_pace(number) or self.epoch_seconds or 0

    def _seconds_to(self, number: int, rung: int) -> float:
        """The most that the candidate has left to train to complete that rung."""
        epochs, folds = self.state.rungs[rung]
        left = sum(max(epochs - self._trained(number, fold), 0) for fold in range(folds))
        return left * self._pace(number)

    def _trained(self, number: int, fold: int) -> float:
        if number >= len(self.state.candidates):
            return 0
        trial = self.state.candidates[number].trial(fold)
        return math.inf if trial.done else trial.epochs


@dataclass(frozen=True)
class TimeLimit:
    """The time that one sweep has left, and what else must fit into it."""

    seconds: float
    slots: int
    costs: CostModel
    other_sweeps: Work

    def allows(self, challenger: int, rung: int) -> bool:
        """Whether this candidate can reach the rung and, should it then lead, still be finished."""
        work = combine([self.costs.committed(challenger, rung), self.other_sweeps])
        return _CAUTION * work.wall_seconds(self.slots) < self.seconds
