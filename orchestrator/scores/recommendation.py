"""Which of several sweeps to use. Only validation scores decide, never a test score."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cmp_to_key
from statistics import fmean

from orchestrator.state.search_state import rank_key
from orchestrator.state.summary import Best, Summary
from orchestrator.wording import metric_name, plural, score_text
from trainables.metrics import merit


@dataclass(frozen=True)
class Recommendation:
    ranked: list[Summary]  # those with a winner, best first; empty if they cannot be compared
    reason: str  # a clause: why the first one, or why none

    @property
    def name(self) -> str | None:
        return self.ranked[0].name if self.ranked else None

    def sentence(self, name: str | None = None) -> str:
        """`name` replaces the recommended sweep's own name."""
        if not self.ranked:
            return f"No sweep is recommended: {self.reason}."
        return f"{name or self.name} is recommended: {self.reason}."


def recommend(sweeps: Sequence[Summary]) -> Recommendation:
    """The best validation score, if all the winners' are of one metric on the same folds."""
    winners = [each for each in sweeps if each.best is not None]
    if problem := _why_incomparable(winners):
        return Recommendation([], problem)
    first, *others = ranked = sorted(winners, key=cmp_to_key(_compare))
    if not others:
        return Recommendation(ranked, "it is the only one with a winner")
    folds = _shared_folds(first, others[0])
    means = [_mean(each, folds) for each in ranked[:2]]
    own, second = (score_text(first.metric, each) for each in means)
    reason = f"it wins on validation {metric_name(first.metric)}, {own} against {second}"
    if folds < max(len(_best(each).folds) for each in ranked[:2]):
        reason += f" on the {plural(folds, 'fold')} that both have"
    if math.isclose(*means, rel_tol=0, abs_tol=1e-12):
        reason = (
            f"it shares the best validation {metric_name(first.metric)}, {own}, and ties go to "
            "the lower validation loss, then to the smaller model"
        )
    return Recommendation(ranked, reason)


def _best(summary: Summary) -> Best:
    assert summary.best is not None
    return summary.best


def _compare(first: Summary, second: Summary) -> int:
    """On the folds that both have: a deadline may have left one with fewer, and folds differ."""
    folds = _shared_folds(first, second)
    return -1 if _rank(first, folds) < _rank(second, folds) else 1


def _shared_folds(*sweeps: Summary) -> int:
    return min(len(_best(each).folds) for each in sweeps)


def _mean(summary: Summary, folds: int) -> float:
    best = _best(summary)
    return best.mean if folds == len(best.folds) else fmean(best.folds[:folds])


def _rank(summary: Summary, folds: int) -> tuple[tuple[float, ...], str]:
    best = _best(summary)
    loss = summary.candidates[best.number].loss
    loss = math.inf if loss is None else loss  # a rushed winner has none
    score = merit(summary.metric, _mean(summary, folds))
    return rank_key(score, loss, best.parameters), summary.name


def _why_incomparable(winners: list[Summary]) -> str | None:
    if not winners:
        return "none has a winner"
    if len({each.metric for each in winners}) > 1:
        return "they searched for different metrics, so their validation scores do not compare"
    recorded = all(each.data.validation_fingerprint for each in winners)
    splits = {each.data.validation_fingerprint if recorded else _split(each) for each in winners}
    if len(splits) > 1:
        return "they were validated on different images or folds, so their scores do not compare"
    return None


def _split(summary: Summary) -> Hashable:
    """What determines the folds, for sweeps up to version 0.2, which stored no fingerprint."""
    data, spec = summary.data, summary.study.data
    # The test set's fingerprint is the same at any image size, but an empty one's says nothing.
    images = data.test_fingerprint if summary.images.test else data.fingerprint
    held = spec.validation if spec.folds == 1 else None
    return images, summary.images.train, data.validation_images, spec.folds, spec.seed, held
