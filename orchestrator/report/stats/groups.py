"""Noise in a score when images come in groups, such as a patient's, that tend to err together.

`groups` numbers each image's group. An image in none has a number of its own.
"""

import numpy as np


def count_groups(groups: np.ndarray) -> int:
    return len(np.unique(groups))


def standard_error(left_out: np.ndarray, groups: np.ndarray) -> float:
    """The jackknife's, from the score without each image; NaN if it needs every image or group.

    Leaving out a group moves the score by the sum of its images' effects, as it does a mean.
    """
    _, members, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    if len(sizes) < 2:
        return np.nan
    effects = np.bincount(members, left_out - left_out.mean())
    shifts = effects * (len(groups) - 1) / (len(groups) - sizes)
    return float(np.sqrt((len(sizes) - 1) * np.mean(shifts**2)))


def fewest_of_a_class(truth: np.ndarray, groups: np.ndarray) -> int:
    """The number of groups that show the rarest of the classes in (N, K) `truth`."""
    return min((count_groups(groups[has]) for has in (truth == 1).T if has.any()), default=0)
