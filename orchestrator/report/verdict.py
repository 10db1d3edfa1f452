"""Which model wins, which are tied with it, and whether a sweep's winner stands out."""

from itertools import combinations
from typing import NamedTuple

from orchestrator.report.cells import interval_text, joined, metric_name, p_text
from orchestrator.report.results import Contest, Winner
from orchestrator.report.stats.inference import ALPHA, across_folds_p, holm, paired_p
from orchestrator.wording import plural, score_text


class Pair(NamedTuple):
    ahead: Winner
    behind: Winner
    p: float
    adjusted_p: float

    @property
    def differs(self) -> bool:
        return self.adjusted_p < ALPHA


def compare_pairs(contest: Contest) -> list[Pair]:
    """All pairs, not only the leader's: the same test images decide who leads."""
    pairs, metric = list(combinations(contest.ranked, 2)), contest.metric
    p_values = [paired_p(one.estimate(metric), other.estimate(metric)) for one, other in pairs]
    return [Pair(*pair, *ps) for pair, *ps in zip(pairs, p_values, holm(p_values), strict=True)]


def contest_verdict(contest: Contest, pairs: list[Pair]) -> str:
    leader, *others = contest.ranked
    score = f"{_score(leader, contest.metric)} on {plural(contest.images, 'test image')}"
    if not others:
        return f"{leader.name} reaches {score}. No other sweep here was tested on these images."
    tied = [pair.behind for pair in pairs if pair.ahead is leader and not pair.differs]
    if not tied:
        rivals = others[0].name if len(others) == 1 else f"each of the {len(others)} other models"
        return (
            f"{leader.name} wins, with {score}. It is significantly better than {rivals}; "
            "none is statistically tied with it."
        )
    beaten = [each.name for each in others if each not in tied]
    return (
        f"{leader.name} ranks first, with {score}, but is statistically tied with "
        f"{joined([each.name for each in tied])}: these images cannot tell them apart. "
        + _smallest([leader, *tied])
        + (f" {leader.name} is significantly better than {joined(beaten)}." if beaten else "")
    )


def _score(winner: Winner, metric: str) -> str:
    estimate = winner.estimate(metric)
    text = f"{metric_name(metric)} {score_text(metric, estimate.value)}"
    if estimate.interval is None:
        return text
    return f"{text} (95% interval {interval_text(metric, estimate.interval)})"


def _smallest(tied: list[Winner]) -> str:
    smallest = min(tied, key=lambda each: each.best.parameters)
    size = plural(smallest.best.parameters, "parameter")
    if all(each.best.parameters == smallest.best.parameters for each in tied):
        return f"None of them is the smallest: each has {size}."
    return f"The smallest of them is {smallest.name}, with {size}."


def fold_verdict(winner: Winner) -> str:
    """Whether the winner is separable from its sweep's runner-up."""
    summary, best = winner.summary, winner.best
    rivals = [each for each in summary.ranked() if each.number != best.number and each.rung_scores]
    if not rivals:
        return "No other candidate has a score, so there is no runner-up to compare with."
    rival, folds = rivals[0], summary.study.data.folds
    both = f"the winner (#{best.number}) is separable from the runner-up (#{rival.number})"
    if folds == 1:
        return f"One split cannot show whether {both}; that takes several folds."
    if (shared := len(rival.folds)) < 2:
        return f"It is untested whether {both}, which stopped before finishing two folds."
    own = summary.candidates[best.number].folds[:shared]
    p = across_folds_p(own, rival.folds, folds)
    means = [score_text(summary.metric, sum(each) / shared) for each in (own, rival.folds)]
    why = "the gap is the same on each, so its noise is unknown"
    if p is not None:
        why = f"{p_text(p)}, corrected for overlapping training sets"
    separable = "separable" if p is not None and p < ALPHA else "not separable"
    return (
        f"The winner (#{best.number}) is {separable} from the runner-up "
        f"(#{rival.number}): {metric_name(summary.metric)} {means[0]} against {means[1]} on the "
        f"{shared} folds that both finished ({why})."
    )
