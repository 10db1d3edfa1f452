"""A score with each image left out in turn, in closed form.

The spread of these gives a standard error with no resampling and no seed. The scores are those of
`trainables.metrics`, which would take hours to call once per image.
"""

from collections.abc import Iterator

import numpy as np

from orchestrator.report.predictions import Predictions
from trainables.metrics import Confusion, binary_losses, losses, ratio


def leave_one_out(metric: str, predictions: Predictions) -> np.ndarray:
    """(N,). Not for single-label accuracy or top-5, which are plain shares."""
    if metric == "loss" and not predictions.multilabel:
        chances = predictions.probabilities[np.arange(len(predictions)), predictions.labels]
        return _mean_without(losses(chances), np.ones(len(predictions), bool))
    total, defined = np.zeros(len(predictions)), np.zeros(len(predictions))
    for scores in _by_class(metric, predictions):
        total += np.nan_to_num(scores)
        defined += ~np.isnan(scores)
    return ratio(total, defined)


def class_scores(metric: str, predictions: Predictions) -> np.ndarray:
    """(K,): the mean of each class's left-out scores, which is about its score; 0 without one."""
    return np.array(
        [
            np.nansum(scores) / max(np.isfinite(scores).sum(), 1)
            for scores in _by_class(metric, predictions)
        ]
    )


def _by_class(metric: str, predictions: Predictions) -> Iterator[np.ndarray]:
    """NaN where the class does not count towards the mean."""
    for number, truth in enumerate(predictions.truth.T):
        chance = predictions.probabilities[:, number]
        if metric == "auc":
            yield _auc(truth, chance)
        elif metric == "average_precision":
            yield _average_precision(truth, chance)
        elif metric == "loss":
            yield _mean_without(binary_losses(truth, chance), truth >= 0)
        else:
            outcomes = (outcome[:, number] for outcome in predictions.outcomes)
            counts = Confusion(*(outcome.sum() - outcome for outcome in outcomes))
            yield counts.class_scores(metric, predictions.multilabel)


def _auc(truth: np.ndarray, chance: np.ndarray) -> np.ndarray:
    """An image takes with it the pairs of a positive and a negative that it is part of."""
    positive, negative = truth == 1, truth == 0
    won = np.zeros(len(truth))
    won[positive] = _below(chance[negative], chance[positive])
    won[negative] = positive.sum() - _below(chance[positive], chance[negative])
    pairs = (positive.sum() - positive) * (negative.sum() - negative)
    return ratio(won[positive].sum() - won, pairs)


def _below(others: np.ndarray, values: np.ndarray) -> np.ndarray:
    """How many of the others lie below each value; a tie is a half."""
    others = np.sort(others)
    return (others.searchsorted(values, "left") + others.searchsorted(values, "right")) / 2


def _average_precision(truth: np.ndarray, chance: np.ndarray) -> np.ndarray:
    """An image changes the precision at each positive that is not ranked above it."""
    positive, negative = truth == 1, truth == 0
    marks = np.sort(chance[positive])
    hits = len(marks) - marks.searchsorted(marks)
    calls = (truth >= 0).sum() - np.sort(chance[truth >= 0]).searchsorted(marks)
    reach = marks.searchsorted(chance, "right")  # how many positives each image is counted at
    precisions = hits / calls
    totals = np.full(len(truth), precisions.sum())
    for lost, leaving in ((0, negative), (1, positive)):
        after = ratio(hits - lost, calls - 1, 0)
        change = np.r_[0, np.cumsum(after - precisions)] - lost * np.r_[0, after]
        totals[leaving] += change[reach[leaving]]
    return ratio(totals, (len(marks) - positive) * (negative.sum() - negative > 0))


def _mean_without(values: np.ndarray, counted: np.ndarray) -> np.ndarray:
    return ratio(values[counted].sum() - values * counted, counted.sum() - counted)
