"""A score with each image left out in turn, in closed form.

The spread of these gives a standard error with no resampling and no seed. The scores are those of
`trainables.metrics`, which would take hours to call once per image.
"""

from collections.abc import Iterator

import numpy as np

from orchestrator.report.predictions import Predictions
from trainables.metrics import Confusion, binary_losses, losses, ratio


def leave_one_out(metric: str, predictions: Predictions) -> np.ndarray:
    """(N,): the score without each image. Not for single-label accuracy or top-5."""
    if metric == "loss" and not predictions.multilabel:
        probabilities = predictions.probabilities[np.arange(len(predictions)), predictions.labels]
        return _mean_without(losses(probabilities), np.ones(len(predictions), bool))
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


def standard_error(left_out: np.ndarray, groups: np.ndarray) -> float:
    """The standard error from leave-one-out scores; NaN if one is undefined, or with one group.

    Images of a group, such as a patient's, tend to err together, so whole groups are left out. A
    group's effect is taken as the sum of its images' effects, which is exact for a mean.
    """
    _, members, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    if len(sizes) < 2:
        return np.nan
    effects = np.bincount(members, left_out - left_out.mean())
    shifts = effects * (len(groups) - 1) / (len(groups) - sizes)
    return float(np.sqrt((len(sizes) - 1) * np.mean(shifts**2)))


def _by_class(metric: str, predictions: Predictions) -> Iterator[np.ndarray]:
    """Each class's (N,) leave-one-out scores; NaN where it does not count towards the mean."""
    for number, truth in enumerate(predictions.truth.T):
        probability = predictions.probabilities[:, number]
        if metric == "auc":
            yield _auc(truth, probability)
        elif metric == "average_precision":
            yield _average_precision(truth, probability)
        elif metric == "loss":
            yield _mean_without(binary_losses(truth, probability), truth >= 0)
        else:
            outcomes = (outcome[:, number] for outcome in predictions.outcomes)
            counts = Confusion(*(outcome.sum() - outcome for outcome in outcomes))
            yield counts.class_scores(metric, predictions.multilabel)


def _auc(truth: np.ndarray, probability: np.ndarray) -> np.ndarray:
    """AUC is the share of (positive, negative) pairs in the right order; drop each image's."""
    positive, negative = truth == 1, truth == 0
    ordered = np.zeros(len(truth))
    ordered[positive] = _below(probability[negative], probability[positive])
    ordered[negative] = positive.sum() - _below(probability[positive], probability[negative])
    pairs = (positive.sum() - positive) * (negative.sum() - negative)
    return ratio(ordered[positive].sum() - ordered, pairs)


def _below(others: np.ndarray, values: np.ndarray) -> np.ndarray:
    """How many of the others lie below each value; a tie is a half."""
    others = np.sort(others)
    return (others.searchsorted(values, "left") + others.searchsorted(values, "right")) / 2


def _average_precision(truth: np.ndarray, probability: np.ndarray) -> np.ndarray:
    """Leaving an image out changes the precision at each positive not ranked above it."""
    positive, negative = truth == 1, truth == 0
    thresholds = np.sort(probability[positive])
    tp = len(thresholds) - thresholds.searchsorted(thresholds)
    predicted = (truth >= 0).sum() - np.sort(probability[truth >= 0]).searchsorted(thresholds)
    passed = thresholds.searchsorted(probability, "right")  # thresholds that each image passes
    precisions = tp / predicted
    totals = np.full(len(truth), precisions.sum())
    for lost, leaving in ((0, negative), (1, positive)):
        after = ratio(tp - lost, predicted - 1, 0)
        change = np.r_[0, np.cumsum(after - precisions)] - lost * np.r_[0, after]
        totals[leaving] += change[passed[leaving]]
    return ratio(totals, (len(thresholds) - positive) * (negative.sum() - negative > 0))


def _mean_without(values: np.ndarray, counted: np.ndarray) -> np.ndarray:
    return ratio(values[counted].sum() - values * counted, counted.sum() - counted)
