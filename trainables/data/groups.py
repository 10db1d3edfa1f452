"""Which images belong together, and how to speak of them without naming their groups."""

import re

import numpy as np

from trainables.data.dataset import Dataset, digest

NO_GROUP = 0  # in place of a name's digest


def groups_of(dataset: Dataset) -> np.ndarray:
    """For images joined by a named group or as copies, the row of the first of them.

    Rows, unlike digests, are the same at any image size, and so then are the splits.
    """
    _, firsts, members = np.unique(dataset.digests, return_index=True, return_inverse=True)
    if not has_relatives(dataset):
        return firsts[members]
    from scipy.sparse import coo_array, csgraph

    rows = np.arange(len(members))
    _, first_named, names = np.unique(dataset.groups, return_index=True, return_inverse=True)
    named = np.where(dataset.groups == "", rows, first_named[names])
    ends = np.tile(rows, 3), np.concatenate([firsts[members], dataset.copies, named])
    links = coo_array((np.ones(len(ends[0])), ends), (len(rows), len(rows)))
    joined = csgraph.connected_components(links, directed=False)[1]
    _, firsts, members = np.unique(joined, return_index=True, return_inverse=True)
    return firsts[members]


def has_relatives(dataset: Dataset) -> bool:
    """Whether any image is in a named group, or is a near-duplicate."""
    return bool(
        (dataset.groups != "").any() or (dataset.copies != np.arange(len(dataset.ids))).any()
    )


def name_digests(dataset: Dataset) -> np.ndarray:
    """(N,) uint64, which recognise each image's named group in other data."""
    names, members = np.unique(dataset.groups, return_inverse=True)
    digests = [digest(name.casefold().encode()) if name else NO_GROUP for name in names.tolist()]
    return np.array(digests, np.uint64)[members]


def public_ids(dataset: Dataset, rows: np.ndarray) -> list[str]:
    """For MLflow: where an image's path holds the name of its group, a number stands in for it."""
    _, firsts, members = np.unique(dataset.groups, return_index=True, return_inverse=True)
    ids = dataset.ids[rows].tolist()
    for at in np.flatnonzero(dataset.groups[rows] != ""):
        row = rows[at]
        for name in dataset.groups[row].split("/"):
            whole_word = rf"(?i)(?<![^\W_]){re.escape(name)}(?![^\W_])"
            ids[at] = re.sub(whole_word, f"group-{firsts[members[row]]}", ids[at])
    return ids
