"""Splitting images in given shares, class by class, keeping each group together.

scikit-learn has no splitter that holds out a share by class and by group at once, nor one that
honours earlier assignments.
"""

from collections.abc import Sequence

import numpy as np

FREE = -1


def group_split(
    strata: np.ndarray,
    groups: np.ndarray,
    shares: Sequence[float],
    random: np.random.Generator,
    pinned: np.ndarray | None = None,
) -> np.ndarray:
    """Each image's subset, as an index into `shares`.

    `pinned` fixes an image's subset, and with it its group's, wherever it is not FREE.
    """
    _, strata = np.unique(strata, return_inverse=True)
    _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    subset_of_group = np.full(len(sizes), FREE)
    if pinned is not None:
        np.maximum.at(subset_of_group, groups, pinned)
    subsets = subset_of_group[groups]

    target = np.outer(shares, np.bincount(strata))  # (subsets, strata)
    need = target.copy()
    np.subtract.at(need, (subsets[subsets != FREE], strata[subsets != FREE]), 1)

    # Large groups go first, so that small ones can even out what they unbalance.
    members, ends = np.argsort(groups, kind="stable"), np.cumsum(sizes)
    several = np.flatnonzero((sizes > 1) & (subset_of_group == FREE))
    # A group of over twice a subset's target size would miss the target by more than leaving it
    # empty.
    room = 2 * target.sum(1)
    for group in several[np.argsort(-sizes[several] * random.uniform(0.5, 1.5, len(several)))]:
        rows = members[ends[group] - sizes[group] : ends[group]]
        deficit = (need[:, strata[rows]] / target[:, strata[rows]]).sum(1)
        subset = np.where(room >= min(len(rows), room.max()), deficit, -np.inf).argmax()
        subsets[rows] = subset
        np.subtract.at(need[subset], strata[rows], 1)

    # Rounding errors are carried from class to class, which keeps the totals exact.
    rounding_error = np.zeros(len(shares))
    for stratum in np.unique(strata[subsets == FREE]):
        rows = random.permutation(np.flatnonzero((subsets == FREE) & (strata == stratum)))
        wanted = need[:, stratum].clip(0)
        wanted *= len(rows) / wanted.sum()
        counts = np.floor(wanted + 1e-9).astype(int)
        rounding_error += wanted - counts
        rounded_up = np.argsort(-rounding_error, kind="stable")[: len(rows) - counts.sum()]
        counts[rounded_up] += 1
        rounding_error[rounded_up] -= 1
        subsets[rows] = np.repeat(np.arange(len(shares)), counts)
    return subsets


def fill_gaps(
    strata: np.ndarray, groups: np.ndarray, subsets: np.ndarray, count: int, pinned: np.ndarray
) -> np.ndarray:
    """Move groups so that each of `count` subsets has every class, where another can spare one.

    Splitting by shares can leave a subset without a rare class, whose errors would go uncounted.
    """
    subsets, strata = subsets.copy(), np.unique(strata, return_inverse=True)[1]
    present = np.zeros((count, strata.max(initial=0) + 1), int)
    np.add.at(present, (subsets, strata), 1)
    movable = ~np.isin(groups, groups[pinned != FREE])
    for subset, stratum in np.argwhere(present == 0):
        if present[subset, stratum]:  # it came with a group that was moved for another class
            continue
        offers = np.unique(groups[movable & (strata == stratum)])
        for rows in sorted((np.flatnonzero(groups == group) for group in offers), key=len):
            donor, taken = subsets[rows[0]], np.bincount(strata[rows], minlength=present.shape[1])
            if (present[donor] > taken)[taken > 0].all():
                present[donor] -= taken
                present[subset] += taken
                subsets[rows] = subset
                break
    return subsets
