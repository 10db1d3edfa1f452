"""Ranks on a scale that suits a model of them."""

import numpy as np
from scipy.special import ndtri


def normal_scores(values: np.ndarray) -> np.ndarray:
    """The quantile of a standard normal distribution at each value's rank. Ties share a rank."""
    ordered = np.sort(values)
    ranks = ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right")
    return ndtri(ranks / (2 * len(values)))
