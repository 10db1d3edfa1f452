"""Deciding only where the model is confident, and certifying how often that goes wrong.

An image is decided when its confidence is at or above the threshold. Coverage is the share of
images that are decided, and leakage the wrong share of those.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betainc

from orchestrator.scores.sample_size import effective_size
from trainables.errors import InputError
from trainables.metrics import confidence_of, mistaken, ratio

RISK = 0.05  # the probability that the chosen threshold's true leakage is above the limit
_COVERAGES = np.linspace(1, 0.05, 20)


def coverage_and_leakage(
    labels: np.ndarray, probabilities: np.ndarray, threshold: float
) -> tuple[float, float]:
    """Where no image is decided, none leaks: both are 0."""
    confidence = confidence_of(probabilities, labels.ndim == 2)
    coverage, leakage = coverage_curve(confidence, mistaken(labels, probabilities), [threshold])
    return float(coverage[0]), float(leakage[0])


def coverage_curve(
    confidence: np.ndarray, wrong: np.ndarray, thresholds: ArrayLike
) -> tuple[np.ndarray, np.ndarray]:
    """Coverage and leakage at each threshold."""
    order = np.argsort(-confidence)
    decided = (-confidence[order]).searchsorted(-np.asarray(thresholds), "right")
    leaked = np.r_[0, wrong[order].cumsum()][decided]
    return decided / max(len(order), 1), ratio(leaked, decided, 0)


def choose_threshold(
    labels: np.ndarray, probabilities: np.ndarray, groups: np.ndarray, max_leakage: float
) -> float | None:
    """The lowest threshold certified by these validation predictions, or None if none is.

    A threshold passes when the Clopper-Pearson upper bound on its leakage is within the limit.
    The risk is divided among the thresholds tried, and they are picked without the labels, so the
    bound holds for whichever is returned. A group may fail as a whole, so it counts as one image.
    """
    check_max_leakage(max_leakage)
    if not len(labels):
        return None
    confidence = confidence_of(probabilities, labels.ndim == 2)
    wrong = mistaken(labels, probabilities)
    thresholds = np.unique(np.quantile(confidence, 1 - _COVERAGES, method="lower"))
    sizes = np.array([effective_size(groups[confidence >= each]) for each in thresholds])
    # Skip thresholds that decide too few images to pass at all, so that they use up no risk.
    tried = (1 - max_leakage) ** sizes <= RISK / np.arange(1, len(thresholds) + 1)
    for threshold, size in zip(thresholds[tried], sizes[tried], strict=True):
        leaked = size * wrong[confidence >= threshold].mean()
        # The binomial distribution function, for counts that need not be whole.
        p = betainc(size - leaked, leaked + 1, 1 - max_leakage) if leaked < size else 1
        if p <= RISK / tried.sum():
            return float(threshold)
    return None


def images_needed(max_leakage: float) -> int:
    """The fewest validation images that can certify this limit, if all of them are right."""
    return int(np.ceil(np.log(RISK) / np.log1p(-max_leakage)))


def check_max_leakage(max_leakage: float) -> None:
    if not 0 < max_leakage < 1:
        raise InputError(
            f"--max-leakage must be a share between 0 and 1, such as 0.01 for 1%, not {max_leakage}"
        )
