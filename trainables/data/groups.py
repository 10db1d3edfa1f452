"""Which images a split must keep together, and hiding group names from MLflow."""

import functools
import re
from collections.abc import Sequence

import numpy as np

from trainables.data.dataset import Dataset, digest

NO_GROUP = 0  # in place of a name's digest


def groups_of(dataset: Dataset) -> np.ndarray:
    """Each image's group number. Duplicates and images that share a group name are one group.

    The number is the group's first row. Unlike a pixel hash it does not depend on the image size,
    and so neither do the splits.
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
    return dataset.has_named_groups or bool((dataset.copies != np.arange(len(dataset.ids))).any())


def name_digests(dataset: Dataset) -> np.ndarray:
    """(N,) uint64 hashes of the images' group names, to recognise those groups in other data."""
    names, members = np.unique(dataset.groups, return_inverse=True)
    # A table with an empty cell is often saved with 7.0 in place of 7.
    plain = [re.sub(r"^(\d+)\.0+$", r"\1", name).casefold() for name in names.tolist()]
    digests = [digest(name.encode()) if name else NO_GROUP for name in plain]
    return np.array(digests, np.uint64)[members]


def public_ids(dataset: Dataset) -> list[str]:
    """Image ids for MLflow, with any group name in the path replaced by a number."""
    _, firsts, members = np.unique(dataset.groups, return_index=True, return_inverse=True)
    images = zip(dataset.ids.tolist(), dataset.groups.tolist(), firsts[members], strict=True)
    return [
        _name_pattern(group).sub(f"group-{first}", id) if group else id
        for id, group, first in images
    ]


@functools.lru_cache(maxsize=1024)
def _name_pattern(name: str) -> re.Pattern[str]:
    """Matches a group's name in a path; a short name only outside longer words and numbers."""
    before, after = (r"\d" if end.isdigit() else r"[^\W\d_]" for end in (name[0], name[-1]))
    bounded = rf"(?<!{before}){re.escape(name)}(?!{after})"
    return re.compile(bounded if len(name) < 4 else re.escape(name), re.IGNORECASE)


def public_notes(dataset: Dataset, notes: Sequence[str]) -> list[str]:
    """Notes for MLflow, without their example files if those might reveal a group's name."""
    if not dataset.has_named_groups:
        return list(notes)
    return [re.split(": |, such as ", note)[0] for note in notes]


def random_parts(groups: np.ndarray, count: int) -> np.ndarray:
    """A number below `count` for each image: equal within a group, and the same on every call."""
    distinct, members = np.unique(groups, return_inverse=True)
    return np.random.default_rng(0).permutation(len(distinct))[members] % count
