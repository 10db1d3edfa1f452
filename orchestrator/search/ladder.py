"""ASHA across epochs and folds: which trials are due, and which candidates deserve promotion.

A candidate climbs rungs: more epochs on fold 0, and then more folds at full length.
"""

from collections.abc import Iterator
from itertools import islice
from statistics import median
from typing import NamedTuple

from orchestrator.search.audit import can_audit
from orchestrator.search.standings import Standings
from orchestrator.state.search_state import Rung

REDUCTION = 3  # one in this many is promoted, and each epoch rung is this much longer
# A candidate is clearly behind when it trails the leader by this many standard errors.
BEHIND = 0.75
_FINALISTS = 2  # of each rung, once all candidates are proposed
_JUDGES = 3  # a rung is judged by the places that it gave to so many of the best candidates
_LEAST_SCORED, _LEAST_CONTINUED = 9, 6  # before a rung can be judged
_MOST_PROMOTED = 1 / 2  # on that judgement, which is noisy
_VERY_SHORT = 1 / 14  # of the epochs: between a 27th and a ninth, however those are rounded
_STALL = 10  # a search has stalled once its leader has led for half of it, plus so many candidates


class Train(NamedTuple):
    """Train a candidate on a fold until it has had so many epochs."""

    number: int
    fold: int
    epochs: int


class Promote(NamedTuple):
    number: int
    rung: int
    audit: bool = False  # it was pruned, and goes on only as a check


def make_rungs(
    epochs: int, folds: int, min_epochs: int | None = None, pretrained: bool = False
) -> list[Rung]:
    """27 epochs and 5 folds give 3, 9 and 27 epochs on one fold, then 2 folds, then all 5.

    A pretrained model shows its worth sooner, so it gets one more rung, of 1 epoch.
    """
    first = min(min_epochs or max(round(epochs / REDUCTION**2), 1), epochs)
    lengths = [epochs]
    while (shorter := round(lengths[-1] / REDUCTION)) >= 1.5 * first:
        lengths.append(shorter)
    lengths.append(first)
    if pretrained and min_epochs is None and first >= REDUCTION:
        lengths.append(round(first / REDUCTION))
    counts = [2] if folds > 2 else []
    while counts and counts[-1] * REDUCTION < folds:
        counts.append(counts[-1] * REDUCTION)
    rungs = [Rung(length, 1) for length in reversed(lengths)]
    return list(dict.fromkeys(rungs + [Rung(epochs, count) for count in (*counts, folds)]))


class Ladder:
    """Answers questions about a state, and never changes it."""

    def __init__(self, standings: Standings) -> None:
        self.standings, self.state = standings, standings.state

    def due_trial(self, numbers: set[int], folds: int | None = None) -> Train | None:
        """One that these candidates need to complete their rungs, on at most so many folds.

        The highest rung goes first.
        """
        state = self.state
        for number in sorted(numbers, key=lambda n: (-state.candidates[n].rung, n)):
            candidate = state.candidates[number]
            for fold in range(state.rungs[candidate.rung].folds)[:folds]:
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
        numbers = [n for n in state.unfinished if state.candidates[n].rung >= state.first_full]
        for rung in range(state.first_full, state.top):
            in_reach = max(len(state.ranked[rung]) // REDUCTION + 1, _FINALISTS)
            numbers += islice(self._contenders(rung, in_reach), _FINALISTS)
        return sorted(numbers, key=lambda number: state.candidates[number].rank)

    def earned_promotions(self) -> Iterator[Promote]:
        """ASHA's rule: those that wait in the best share of their rung, highest rung first.

        A rung promotes no more than that share in all. Otherwise candidates that were among the
        best only because they came early would add to the number.
        """
        for rung in reversed(range(self.state.top)):
            best = int(len(self.state.ranked[rung]) * self.promoted_share(rung) + 1e-9)
            if self._promoted_from(rung) < best:
                yield from (Promote(number, rung + 1) for number in self._contenders(rung, best))

    def promoted_share(self, rung: int) -> float:
        """A third, or more if the rung seems to mislead.

        At 1 the rung stops nobody, so in effect it is as long as the next one.
        """
        state, order = self.state, list(self.standings.at(rung))
        if rung >= state.first_full or len(order) < _LEAST_SCORED:
            return 1 / REDUCTION
        # A very short rung can hide a whole region of slow starters, and then nothing improves.
        very_short = state.rungs[rung].epochs < _VERY_SHORT * state.rungs[-1].epochs
        if very_short and len(order) > 2 * ((state.leader or 0) + _STALL):
            return 1
        if len(continued := self.standings.at(rung + 1)) < _LEAST_CONTINUED:
            return 1 / REDUCTION
        best = sorted(continued, key=lambda number: -self.standings.merits[number])[:_JUDGES]
        place = median((order.index(number) + 0.5) / len(order) for number in best)
        return min(max(2 * place, 1 / REDUCTION), _MOST_PROMOTED)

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
                more_to_come and (len(ranked) < REDUCTION or rung >= state.first_full)
            ):
                continue
            yield from (Promote(number, rung + 1) for number in self._contenders(rung, _FINALISTS))
            # Candidate 0 has the study's defaults. It may start slowly, so it gets all its epochs.
            waits = state.status(0) == "pruned" and state.candidates[0].rung == rung
            if waits and rung < state.first_full and can_audit(state):
                yield Promote(0, state.first_full, audit=True)

    def free_promotion(self) -> Promote | None:
        """A candidate whose folds were all trained ahead of time is complete at no cost."""
        state = self.state
        epochs, folds = state.rungs[-1]
        for *_, number in state.ranked[state.first_full] if folds > 1 else ():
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
        """Audits do not count, as they were not earned."""
        state = self.state
        unfinished = (state.candidates[number] for number in state.unfinished)
        under_way = sum(len(each.rung_scores) - 1 <= rung < each.rung for each in unfinished)
        audits = (
            at for number, at in state.audited.items() if not state.candidates[number].failure
        )
        unearned = sum(at <= rung < state.first_full for at in audits)
        return len(state.ranked[rung + 1]) + under_way - unearned

    def _contenders(self, rung: int, among: int) -> Iterator[int]:
        """Those of a rung's best that wait there, and are not clearly behind the leader.

        Learning curves cross, so "behind" is judged only at full length, and on the same folds.
        """
        state, scores = self.state, self.standings.at(rung)
        best = list(islice(scores, among))
        if best and rung >= state.first_full:
            assert state.leader is not None
            leading = state.candidates[state.leader].rung_scores[rung].score
            least = scores[state.leader] - BEHIND * self.standings.standard_error(leading, rung)
            best = [number for number in best if scores[number] >= least]
        return (number for number in best if state.candidates[number].rung == rung)
