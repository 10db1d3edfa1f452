"""How long a sweep has left, from the pace of its candidates."""

import math
from dataclasses import astuple, dataclass, replace

from orchestrator.search.history import History
from orchestrator.search.rungs import REDUCTION, Rung
from orchestrator.wording import duration
from trainables.jobs import REFIT, ProbeResult, typical_cost

_TRIAL_SECONDS = 0.05  # to hand a trial out and build its model
_EVIDENCE_SECONDS = 3.0
_RECORD_BYTES = 4e6  # of the ledger, the evidence and MLflow's database


def forecast_text(seconds: float, disk: float) -> str:
    return f"Forecast: about {duration(seconds)}, and {disk / 1e6:,.0f} MB of disk."


def overrun_text(seconds: float) -> str:
    return (
        f"--time cannot be met: even one candidate takes about {duration(seconds)}, and the run "
        "will do just that. For less, lower --epochs or --folds, or --set data.limit=N."
    )


def expected_at(rungs: list[Rung], candidates: int) -> list[float]:
    """How many candidates reach each rung."""
    # The finish takes two from each rung, often the defaults too, and later those that contend.
    finalists = [2.5 if rung.folds == 1 else 1.5 for rung in rungs]
    return [
        min(max(candidates / REDUCTION**rung, least), candidates)
        for rung, least in enumerate(finalists)
    ]


@dataclass(frozen=True)
class Work:
    seconds: float = 0  # of slot time, which slots can share
    tail: float = 0  # at the end, which they cannot
    longest: float = 0  # of `seconds`, the most that one fold takes, epoch after epoch

    def wall(self, slots: int) -> float:
        return max(self.seconds / max(slots, 1), self.longest) + self.tail


def combine(works: list[Work]) -> Work:
    """Several sweeps' tails overlap each other's work."""
    tail = max((work.tail for work in works), default=0)
    longest = max((work.longest + work.tail - tail for work in works), default=0)
    return Work(sum(work.seconds + work.tail for work in works) - tail, tail, longest)


class Forecast:
    def __init__(self, history: History) -> None:
        self.history, self.ladder = history, history.ladder
        self.probed: ProbeResult | None = None
        self._typical: tuple[int, float | None] = (-1, None)

    @property
    def typical(self) -> float | None:
        """Seconds per epoch of a candidate yet to come."""
        if self._typical[0] != self.history.results or self._typical[1] is None:
            recent = range(len(self.history.params))[-50:]
            paces = [pace for number in recent if (pace := self._measured(number))]
            paces += [self.probed.epoch_seconds] * 2 if self.probed else []
            self._typical = self.history.results, typical_cost(paces) if paces else None
        return self._typical[1]

    def whole(self, candidates: int) -> Work | None:
        """All that is left of a search of so many candidates."""
        if (pace := self.typical) is None:
            return None
        ladder, rungs = self.ladder, self.ladder.rungs
        start = _TRIAL_SECONDS + (self.probed.trial_seconds if self.probed else 0)
        seconds = sum(self._to(n, ladder.climbers[n].rung) for n in ladder.climbing)
        for rung, count in enumerate(expected_at(rungs, candidates)):
            added = rungs[rung].cost - (rungs[rung - 1].cost if rung else 0)
            promoted = sum(climber.rung >= rung for climber in ladder.climbers)
            trials = max(rungs[rung].folds - (rungs[rung - 1].folds if rung else 0), 1)
            seconds += max(count - promoted, 0) * (added * pace + trials * start)
        needed = self.needed()
        return replace(needed, seconds=max(seconds + self._setup(), needed.seconds))

    def needed(self, challenger: int | None = None) -> Work:
        """To end with a winner: the trials in hand, the leader's other folds, and the refit.

        With `challenger` (which may be the next number to propose), also its next rung, and the
        rest of the way for whichever of the two is slower.
        """
        ladder = self.ladder
        goals = {n: ladder.climbers[n].rung for n in ladder.climbing if ladder.wants(n)}
        if challenger is not None:
            known = challenger < len(ladder.climbers)
            goals[challenger] = ladder.climbers[challenger].rung + 1 if known else 0
        seconds = sum(self._to(number, rung) for number, rung in goals.items()) + self._setup()
        ends = [self._finish(n, goals.get(n)) for n in {ladder.leader, challenger} if n is not None]
        slowest = Work(*map(max, zip(*map(astuple, ends or [self.shortest()]), strict=True)))
        return replace(slowest, seconds=seconds + slowest.seconds)

    def shortest(self) -> Work:
        """If the leader alone went on."""
        leader = self.ladder.leader
        finish = self._finish(len(self.ladder.climbers) if leader is None else leader, None)
        return replace(finish, seconds=finish.seconds + self._setup())

    def _finish(self, number: int, after: int | None) -> Work:
        """The candidate's way to the end, from where it stands or from the rung `after`."""
        epochs, folds = self.ladder.rungs[-1]
        counted = 0 if after is None else self._to(number, after)
        behind = max(epochs - min(self._trained(number, fold) for fold in range(folds)), 0)
        seconds = self._to(number, self.ladder.top) - counted
        return Work(seconds, self._tail(number), behind * self._pace(number))

    def disk(self, candidates: int) -> float:
        """Bytes for waiting candidates' checkpoints, and the winner here and in MLflow."""
        each = self.probed.checkpoint_bytes if self.probed else 0
        budget = self.history.about.study.search.checkpoint_gb * 1e9
        return min(candidates * each, budget) + each + _RECORD_BYTES

    def _setup(self) -> float:
        return self.probed.setup_seconds if self.probed and not self.history.results else 0

    def _measured(self, number: int) -> float | None:
        if number >= len(self.history.efforts) or not self.history.efforts[number].seconds:
            return None
        effort = self.history.efforts[number]
        return sum(effort.seconds.values()) / effort.epochs.total()

    def _pace(self, number: int) -> float:
        return self._measured(number) or self.typical or 0

    def _to(self, number: int, rung: int) -> float:
        """The most that the candidate has left to train to complete that rung."""
        epochs, folds = self.ladder.rungs[rung]
        left = sum(max(epochs - self._trained(number, fold), 0) for fold in range(folds))
        return left * self._pace(number)

    def _trained(self, number: int, fold: int) -> float:
        if number >= len(self.ladder.climbers):
            return 0
        result = self.ladder.climbers[number].results.get(fold)
        return math.inf if result and result.done else self.history.efforts[number].epochs[fold]

    def _tail(self, number: int) -> float:
        """The refit, which sees more images than a fold, and then scoring and the evidence."""
        if self.history.won is not None and self.history.won["number"] == number:
            return 0
        epochs, folds = self.ladder.rungs[-1]
        refit = (epochs - self._trained(number, REFIT)) * folds / (folds - 1) if folds > 1 else 0
        testing = self.history.about.images.test * (self.probed.image_seconds if self.probed else 0)
        return (refit + 0.5) * self._pace(number) + testing + _EVIDENCE_SECONDS
