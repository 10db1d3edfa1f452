"""Deciding only where the model is confident, and certifying how often that goes wrong.

An image is decided when its confidence is at or above the threshold. Coverage is the share of
images that are decided, and leakage the wrong share of those.
"""

import numpy as np
from scipy.special import bdtr

from trainables.errors import InputError
from trainables.metrics import confidence_of

RISK = 0.05  # that the chosen threshold's true leakage is above the limit
_COVERAGES = np.linspace(1, 0.05, 20)


def mistaken(labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Which images are wrong; with several labels, in any class whose truth is known."""
    if labels.ndim == 1:
        return probabilities.argmax(1) != labels
    return (((probabilities > 0.5) != labels) & (labels >= 0)).any(1)


def coverage_and_leakage(
    labels: np.ndarray, probabilities: np.ndarray, threshold: float
) -> tuple[float, float]:
    """Where no image is decided, none leaks: both are 0."""
    decided = confidence_of(probabilities, labels.ndim == 2) >= threshold
    if not decided.any():
        return 0.0, 0.0
    return float(decided.mean()), float(mistaken(labels, probabilities)[decided].mean())


def choose_threshold(
    labels: np.ndarray, probabilities: np.ndarray, max_leakage: float
) -> float | None:
    """The lowest threshold certified by these validation predictions, or None if none is.

    A threshold passes when the Clopper-Pearson upper bound on its leakage is within the limit.
    The risk is divided among the thresholds tried, and they are picked without the labels, so the
    bound holds for whichever is returned.
    """
    check_max_leakage(max_leakage)
    if not len(labels):
        return None
    confidence, wrong = (
        confidence_of(probabilities, labels.ndim == 2),
        mistaken(labels, probabilities),
    )
    thresholds = _worth_trying(confidence, max_leakage)
    for threshold in thresholds:
        decided = confidence >= threshold
        if bdtr(wrong[decided].sum(), decided.sum(), max_leakage) <= RISK / len(thresholds):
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


def _worth_trying(confidence: np.ndarray, max_leakage: float) -> np.ndarray:
    """Ascending. One that decides too few images to pass even without a mistake takes no risk."""
    thresholds = np.unique(np.quantile(confidence, 1 - _COVERAGES, method="lower"))
    decided = (confidence >= thresholds[:, None]).sum(1)
    return thresholds[(1 - max_leakage) ** decided <= RISK / np.arange(1, len(thresholds) + 1)]
