"""ASHA across epochs and folds: which trials are due, and which candidates deserve promotion.

A candidate climbs rungs: more epochs on fold 0, and then more folds at full length.
"""

import bisect
import math
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from orchestrator.state.search_state import Rung, SearchState

REDUCTION = 3  # one in this many is promoted, and each epoch rung is this much longer
# A candidate is clearly behind when it trails the leader by this many standard errors.
BEHIND = 0.75
_FINALISTS = 2  # of each rung, once all candidates are proposed


class Train(NamedTuple):
    """Train a candidate on a fold until it has had so many epochs."""

    number: int
    fold: int
    epochs: int


class Promote(NamedTuple):
    number: int
    rung: int


def make_rungs(epochs: int, folds: int, min_epochs: int | None = None) -> list[Rung]:
    """27 epochs and 5 folds give 3, 9 and 27 epochs on one fold, then 2 folds, then all 5."""
    first = min(min_epochs or max(round(epochs / REDUCTION**2), 1), epochs)
    lengths = [epochs]
    while (shorter := round(lengths[-1] / REDUCTION)) >= 1.5 * first:
        lengths.append(shorter)
    counts = [2] if folds > 2 else []
    while counts and counts[-1] * REDUCTION < folds:
        counts.append(counts[-1] * REDUCTION)
    rungs = [Rung(length, 1) for length in (first, *reversed(lengths))]
    return list(dict.fromkeys(rungs + [Rung(epochs, count) for count in (*counts, folds)]))


class Ladder:
    """Answers questions about a state, and never changes it."""

    def __init__(self, state: SearchState) -> None:
        self.state = state
        lengths = [rung.epochs for rung in state.rungs]
        self.first_full = lengths.index(lengths[-1])  # the lowest rung with all the epochs

    def due_trial(self, numbers: set[int]) -> Train | None:
        """One that these candidates need to complete their rungs, highest rung first."""
        state = self.state
        for number in sorted(numbers, key=lambda n: (-state.candidates[n].rung, n)):
            candidate = state.candidates[number]
            for fold in range(state.rungs[candidate.rung].folds):
                # Fold 0 pauses at each rung so that its score is recorded.
                rung = len(candidate.rung_scores) if fold == 0 else candidate.rung
                if self._is_open(trial := Train(number, fold, state.rungs[rung].epochs)):
                    return trial
        return None

    def likely_trial(self, leader_only: bool) -> Train | None:
        """A fold that is not due yet, but will be if its candidate is promoted."""
        epochs, folds = self.state.rungs[-1]
        for number in self.prospects():
            if leader_only and number != self.state.leader:
                continue
            for fold in range(1, folds):
                if self._is_open(trial := Train(number, fold, epochs)):
                    return trial
        return None

    def prospects(self) -> list[int]:
        """The candidates that may yet need more folds, best first."""
        state = self.state
        numbers = [n for n in state.unfinished if state.candidates[n].rung >= self.first_full]
        for rung in range(self.first_full, state.top):
            in_reach = max(len(state.ranked[rung]) // REDUCTION + 1, _FINALISTS)
            numbers += islice(self._contenders(rung, in_reach), _FINALISTS)
        return sorted(numbers, key=lambda number: state.candidates[number].rank)

    def earned_promotions(self) -> Iterator[Promote]:
        """ASHA's rule: those that wait in the best third of their rung, highest rung first.

        A rung promotes no more than a third in all. Otherwise candidates that were in the best
        third only because they came early would add to the number.
        """
        for rung in reversed(range(self.state.top)):
            third = len(self.state.ranked[rung]) // REDUCTION
            if self._promoted_from(rung) < third:
                yield from (Promote(number, rung + 1) for number in self._contenders(rung, third))

    def final_promotions(self) -> Iterator[Promote]:
        """Once all candidates are proposed: each rung's best two, unless they are clearly behind.

        The lowest rung goes first, so that no folds are spent on a leader that is then overtaken.
        """
        state = self.state
        unfinished = (len(state.candidates[number].rung_scores) for number in state.unfinished)
        lowest = min(unfinished, default=state.top)
        for rung, ranked in enumerate(state.ranked[: state.top]):
            more_to_come = lowest <= rung
            if not ranked or (
                more_to_come and (len(ranked) < REDUCTION or rung >= self.first_full)
            ):
                continue
            yield from (Promote(number, rung + 1) for number in self._contenders(rung, _FINALISTS))
            # Candidate 0 has the study's defaults. It may start slowly, so it gets all its epochs.
            if state.status(0) == "pruned" and state.candidates[0].rung == rung < self.first_full:
                yield Promote(0, rung + 1)

    def free_promotion(self) -> Promote | None:
        """A candidate whose folds were all trained ahead of time is complete at no cost."""
        state = self.state
        epochs, folds = state.rungs[-1]
        for *_, number in state.ranked[self.first_full] if folds > 1 else ():
            trials = map(state.candidates[number].trial, range(folds))
            if state.status(number) == "pruned" and all(t.has_score_at(epochs) for t in trials):
                return Promote(number, state.top)
        return None

    def _is_open(self, trial: Train) -> bool:
        """Whether it is neither trained nor running."""
        number, fold, epochs = trial
        trained = self.state.candidates[number].trial(fold).has_score_at(epochs)
        return not trained and (number, fold) not in self.state.running

    def _promoted_from(self, rung: int) -> int:
        unfinished = (self.state.candidates[number] for number in self.state.unfinished)
        under_way = sum(len(each.rung_scores) - 1 <= rung < each.rung for each in unfinished)
        return len(self.state.ranked[rung + 1]) + under_way

    def _contenders(self, rung: int, among: int) -> Iterator[int]:
        """Those of a rung's best that wait there, and are not clearly behind the leader.

        Learning curves cross, so "behind" is judged only at full length, and on the same folds.
        """
        state, ranked = self.state, self.state.ranked[rung]
        if ranked and rung >= self.first_full:
            assert state.leader is not None
            leading = state.candidates[state.leader].rung_scores[rung].score
            least = leading - BEHIND * self._standard_error(leading, rung)
            among = min(among, bisect.bisect(ranked, -least, key=lambda each: -each.score))
        return (n for *_, n in ranked[:among] if state.candidates[n].rung == rung)

    def _standard_error(self, score: float, rung: int) -> float:
        """Of a score, from the number of images that it is worth.

        It also stands for that of a difference, as two candidates make mostly the same mistakes.
        """
        images = self.state.validation_size * self.state.rungs[rung].folds
        if score < 0:  # a loss
            return math.sqrt(max(-score, 1 / images) / images)
        share = (score * images + 2) / (images + 4)  # Agresti and Coull: 50 of 50 is no certainty
        return math.sqrt(share * (1 - share) / images)
