"""What is known of a search: its candidates, their trials, and their order on each rung.

It holds facts and no policy. Scores are oriented so that more is better: a loss is negated.
"""

import bisect
from dataclasses import dataclass, field
from statistics import fmean
from typing import Literal, NamedTuple

from orchestrator.study.space import Params
from orchestrator.wording import plural
from trainables.jobs import REFIT, RUSHED, Activity, Epoch

CandidateStatus = Literal["complete", "pruned", "diverged", "failed", "unfinished"]
FailedStatus = Literal["diverged", "failed"]


class Rung(NamedTuple):
    """A budget: so many epochs on each of the first so many folds."""

    epochs: int
    folds: int

    @property
    def cost(self) -> int:
        return self.epochs * self.folds

    def __str__(self) -> str:
        return f"{plural(self.epochs, 'epoch')} × {plural(self.folds, 'fold')}"


def first_full_rung(rungs: list[Rung]) -> int:
    """The lowest rung with all the epochs."""
    return [rung.epochs for rung in rungs].index(rungs[-1].epochs)


class Ending(NamedTuple):
    """How far a sweep takes its winner. A deadline can make that less than the study asks for."""

    folds: int  # that validate it. With 0 it is rushed: trained on fold 0 for as long as time lasts
    refit: bool  # or else the final model is fold 0's

    @property
    def quality(self) -> tuple[bool, int]:
        """A refit makes a better model, whereas folds only measure it better."""
        return self.refit, self.folds

    @property
    def fold_ids(self) -> list[int]:
        """Those that validate it."""
        return list(range(self.folds)) or [RUSHED]

    @property
    def final_fold(self) -> int:
        """The one whose model is kept."""
        return REFIT if self.refit else self.fold_ids[0]


RUSH = Ending(0, False)


class FoldScore(NamedTuple):
    """How a trial did when it last paused or ended."""

    epochs: int
    score: float
    loss: float
    done: bool  # at full length, or stopped early by `patience`
    best_epoch: int = 0
    device: str = ""


class RungScore(NamedTuple):
    """A candidate's mean score and loss over the folds of one rung."""

    score: float
    loss: float
    number: int


def rank_key(score: float, loss: float, tie_break: int, rungs: int = 0) -> tuple[float, ...]:
    """Sorts best first: by the rungs completed, then the score, then the lower loss."""
    return -rungs, -round(score, 12), loss, tie_break  # rounded, so that equal means are a tie


@dataclass
class TrialState:
    """One candidate on one fold."""

    curve: list[Epoch] = field(default_factory=list)
    seconds: float = 0  # of all its epochs
    shared_device: bool = False  # whether other trials slowed any of them
    latest: FoldScore | None = None

    @property
    def epochs(self) -> int:
        return self.curve[-1].number if self.curve else 0

    @property
    def done(self) -> bool:
        return self.latest is not None and self.latest.done

    def has_score_at(self, epochs: int) -> bool:
        return self.latest is not None and (self.latest.done or self.latest.epochs >= epochs)


_UNSTARTED = TrialState()


@dataclass
class CandidateState:
    number: int
    params: Params
    rung: int = 0  # the highest that it has been promoted to
    trials: dict[int, TrialState] = field(default_factory=dict)  # by fold, or REFIT
    recorded_scores: list[RungScore] = field(default_factory=list)  # kept for a retry if it fails
    rung_seconds: list[float] = field(default_factory=list)  # the sweep's running time at each
    parameters: int | None = None
    failure: FailedStatus | None = None
    reason: str | None = None  # for the failure

    def trial(self, fold: int) -> TrialState:
        """For reading. A fold that has not started has an empty one."""
        return self.trials.get(fold, _UNSTARTED)

    @property
    def rung_scores(self) -> list[RungScore]:
        """One for each rung that it has completed. A failed candidate has none."""
        return [] if self.failure else self.recorded_scores

    @property
    def epochs(self) -> int:
        return sum(trial.epochs for trial in self.trials.values())

    @property
    def seconds(self) -> float:
        return sum(trial.seconds for trial in self.trials.values())

    @property
    def rank(self) -> tuple[float, ...]:
        scores = self.rung_scores
        return rank_key(*scores[-1], len(scores)) if scores else rank_key(0, 0, self.number)


class SearchState:
    def __init__(self, rungs: list[Rung], validation_size: float) -> None:
        self.rungs, self.top = rungs, len(rungs) - 1
        self.first_full = first_full_rung(rungs)
        self.validation_size = validation_size  # the images that one fold's score is worth
        self.from_scratch = True  # or else its models start from pretrained weights
        self.candidates: list[CandidateState] = []
        self.ranked: list[list[RungScore]] = [[] for _ in rungs]  # each rung's, best first
        self.unfinished: set[int] = set()  # promoted to a rung that they have yet to complete
        # Pruned candidates that were continued as a check, each with the rung that pruned it.
        self.audited: dict[int, int] = {}
        self.running: dict[tuple[int, int], float] = {}  # (candidate, fold) -> epochs so far
        self.activities: dict[tuple[int, int], Activity] = {}  # of running jobs, likewise
        self.postponed: set[int] = set()  # unfinished, but left for a run with more time
        self.results = 0  # how many times a trial has paused or ended
        self.seconds = 0.0  # the sweep's running time

    def status(self, number: int) -> CandidateStatus:
        candidate = self.candidates[number]
        if candidate.failure:
            return candidate.failure
        if number in self.unfinished or number in self.postponed:
            return "unfinished"
        return "complete" if candidate.rung == self.top else "pruned"

    @property
    def leader(self) -> int | None:
        """The best by (rung, score), or before any score the oldest."""
        best = next((ranked[0] for ranked in reversed(self.ranked) if ranked), None)
        return best.number if best else min(self.unfinished, default=None)

    @property
    def winner(self) -> int | None:
        """The best of those that have completed all folds."""
        return self.ranked[-1][0].number if self.ranked[-1] else None

    def add(self, params: Params) -> None:
        self.unfinished.add(len(self.candidates))
        self.candidates.append(CandidateState(len(self.candidates), params))

    def promote(self, number: int, rung: int, audit: bool = False) -> None:
        if audit:
            self.audited[number] = self.candidates[number].rung
        self.candidates[number].rung = rung
        self.unfinished.add(number)
        self._score_completed_rungs(self.candidates[number])

    def record_epoch(self, number: int, fold: int, epoch: Epoch, shared: bool = False) -> None:
        trial = self.candidates[number].trials.setdefault(fold, TrialState())
        trial.curve.append(epoch)
        trial.seconds += epoch.seconds
        trial.shared_device |= shared

    def record_score(self, number: int, fold: int, score: FoldScore) -> None:
        self.results += 1
        self.candidates[number].trials.setdefault(fold, TrialState()).latest = score
        self._score_completed_rungs(self.candidates[number])

    def fail(self, number: int, failure: FailedStatus, reason: str = "") -> None:
        candidate = self.candidates[number]
        for ranked, score in zip(self.ranked, candidate.rung_scores, strict=False):
            ranked.remove(score)
        candidate.failure, candidate.reason = failure, reason
        self.unfinished.discard(number)

    def postpone(self, number: int) -> None:
        """For this run only, so the ledger does not record it."""
        self.unfinished.remove(number)
        self.postponed.add(number)

    def retry(self, number: int) -> None:
        """Let a failed candidate go on from where it was."""
        candidate = self.candidates[number]
        candidate.failure = candidate.reason = None
        for rung, score in enumerate(candidate.rung_scores):
            self._rank(rung, score)
        self.promote(number, candidate.rung)

    def _score_completed_rungs(self, candidate: CandidateState) -> None:
        while not candidate.failure and (rung := len(candidate.rung_scores)) <= candidate.rung:
            epochs, folds = self.rungs[rung]
            trials = [candidate.trial(fold) for fold in range(folds)]
            if not all(trial.has_score_at(epochs) for trial in trials):
                return
            scores = [trial.latest for trial in trials if trial.latest]
            mean = round(fmean([each.score for each in scores]), 12)
            score = RungScore(mean, fmean([each.loss for each in scores]), candidate.number)
            self._rank(rung, score)
            candidate.recorded_scores.append(score)
            candidate.rung_seconds.append(round(self.seconds, 2))
        self.unfinished.discard(candidate.number)
        self.postponed.discard(candidate.number)

    def _rank(self, rung: int, score: RungScore) -> None:
        bisect.insort(self.ranked[rung], score, key=lambda each: rank_key(*each))
