"""Which model to use, how it does on the test images, and whether a sweep's winner stands out."""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np

from orchestrator.report.cells import interval_text, joined, metric_name, p_text
from orchestrator.report.results import Contest, Winner
from orchestrator.report.stats.inference import ALPHA, across_folds_p, holm, paired_p
from orchestrator.wording import plural, score_text
from trainables.metrics import merit


class Pair(NamedTuple):
    ahead: Winner  # on the test images that all scored
    behind: Winner
    gap: float
    p: float
    adjusted_p: float

    @property
    def differs(self) -> bool:
        return self.adjusted_p < ALPHA


def compare_pairs(contest: Contest) -> list[Pair]:
    """All pairs, so that the p-values hold for whichever of them catches a reader's eye."""
    tested = [_compare(contest, *pair) for pair in combinations(contest.ranked, 2)]
    adjusted = holm([pair.p for pair in tested])
    return [pair._replace(adjusted_p=p) for pair, p in zip(tested, adjusted, strict=True)]


def _compare(contest: Contest, one: Winner, other: Winner) -> Pair:
    first, second = contest.paired[one], contest.paired[other]
    lead = merit(contest.metric, first.value - second.value)
    p = 1.0 if np.isnan(lead) else paired_p(first, second)  # NaN: too few shared images to score
    return Pair(other, one, -lead, p, p) if lead < 0 else Pair(one, other, abs(lead), p, p)


def contest_verdict(contest: Contest, pairs: list[Pair]) -> str:
    """Validation scores choose; the test images then only say how that choice does."""
    first, *others = contest.ranked
    if not others:
        reached = _reached(first, contest.metric)
        return f"{first.name} {reached}. No other sweep here was tested on these images."
    if not contest.choice.ranked:
        return f"{contest.choice.sentence} {_differences(pairs)}"
    sentences = [contest.choice.sentence, f"{first.name} {_reached(first, contest.metric)}."]
    return " ".join([*sentences, *_against_others(first, pairs)])


def _reached(winner: Winner, metric: str) -> str:
    reached = f"reaches {_score(winner, metric)} on {plural(len(winner.test), 'test image')}"
    return reached + ("" if winner.baseline.beaten else ", but does not beat its baseline")


def _against_others(chosen: Winner, pairs: list[Pair]) -> Iterator[str]:
    own = [(pair, pair.behind) for pair in pairs if pair.ahead is chosen]
    own += [(pair, pair.ahead) for pair in pairs if pair.behind is chosen]
    if beaten := [rival.name for pair, rival in own if pair.differs and rival is pair.behind]:
        yield f"There it is significantly better than {joined(beaten)}."
    if tied := [rival for pair, rival in own if not pair.differs]:
        names = joined([each.name for each in tied])
        yield f"It is statistically tied with {names}: these images cannot tell them apart."
        yield _smallest([chosen, *tied])
    if better := [rival.name for pair, rival in own if pair.differs and rival is pair.ahead]:
        yield (
            f"It is significantly worse there than {joined(better)}, so the validation images may "
            "be unlike the test images. A model chosen for its test score needs a new test set."
        )


def _differences(pairs: list[Pair]) -> str:
    if not (differing := sum(pair.differs for pair in pairs)):
        return "On the test images they are statistically tied."
    return (
        f"The test images tell {differing} of {plural(len(pairs), 'pair')} apart, but a model "
        "chosen for its test score needs a new test set."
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
    validation = winner.validation
    images = validation.only(winner.source.evidence.sides[validation.rows] < shared)
    p = across_folds_p(own, rival.folds, folds, images.sample(summary.metric))
    means = [score_text(summary.metric, sum(each) / shared) for each in (own, rival.folds)]
    why = f"{p_text(p)}, allowing for overlapping training sets and {plural(len(images), 'image')}"
    separable = "separable" if p < ALPHA else "not separable"
    return (
        f"The winner (#{best.number}) is {separable} from the runner-up "
        f"(#{rival.number}): {metric_name(summary.metric)} {means[0]} against {means[1]} on the "
        f"{shared} folds that both finished ({why})."
    )
