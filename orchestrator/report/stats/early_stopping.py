"""What early stopping probably cost, going by the candidates that were trained further.

The model is Plackett and Luce's: a candidate's final score is its place on a rung, as a normal
score, times a strength, plus Gumbel noise. A rung's strength is estimated from the places that it
gave to those that ended best. The chance that the best of all is in a given set, and the mean loss
from leaving that set out, then have closed forms.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import exprel, logsumexp, ndtri, softmax

from orchestrator.scores.ranks import normal_scores

LEAST_FINISHERS = 3
_MOST_JUDGES = 5  # of the best finishers, whose places are used
# Equally likely strengths, from a log-normal prior. A strength of 1.5 is a correlation of 0.76.
_STRENGTHS = 1.5 * np.exp(0.7 * ndtri(np.linspace(0.01, 0.99, 50)))[:, None]


@dataclass(frozen=True)
class RungCheck:
    scored: int
    continued: int
    correlation: float  # between a place on this rung and the final score
    miss: float  # the chance that it stopped the candidate that would have ended best
    cost: float  # the mean loss of final score from that


def check_rungs(candidates: Sequence[Sequence[float]], full: int) -> list[RungCheck]:
    """One for each rung below `full`, the first with all the epochs; none if too few finished.

    A candidate is its scores on the rungs that it completed, and more is better.
    """
    finishers = [number for number, scores in enumerate(candidates) if len(scores) > full]
    if len(finishers) < LEAST_FINISHERS:
        return []
    finishers.sort(key=lambda number: -candidates[number][full])
    judges = finishers[: min(len(finishers) // 2, _MOST_JUDGES)]
    best, *others = dict.fromkeys(candidates[number][full] for number in finishers)
    lead = best - others[0] if others else 0
    return [_check(candidates, rung, judges, lead) for rung in range(full)]


def chance_of_a_miss(checks: Sequence[RungCheck]) -> float:
    return 1 - float(np.prod([1 - each.miss for each in checks]))


def _check(
    candidates: Sequence[Sequence[float]], rung: int, judges: list[int], lead: float
) -> RungCheck:
    """`lead` is how far the best final score lies above the next lower one."""
    scored = [number for number, scores in enumerate(candidates) if len(scores) > rung]
    logits = _STRENGTHS * normal_scores(np.array([candidates[number][rung] for number in scored]))
    continued = np.array([len(candidates[number]) > rung + 1 for number in scored])
    left, likelihood = continued.copy(), np.zeros(len(_STRENGTHS))
    totals = [logsumexp(logits[:, left], axis=1)]
    for judge in map(scored.index, judges):  # each was the best of those that were left
        likelihood += logits[:, judge] - totals[-1]
        left[judge] = False
        totals.append(logsumexp(logits[:, left], axis=1))
    weights, shortfall = softmax(likelihood), logsumexp(logits, axis=1) - totals[0]
    # What the model expects of `lead`, in units of its noise, gives the noise's scale.
    expected = 1 / exprel(totals[1] - totals[0])
    return RungCheck(
        scored=len(scored),
        continued=int(continued.sum()),
        correlation=float(weights @ (_STRENGTHS / np.hypot(_STRENGTHS, np.pi / np.sqrt(6)))[:, 0]),
        miss=float(weights @ -np.expm1(-shortfall)),
        cost=float(weights @ (shortfall * lead / expected)),
    )
