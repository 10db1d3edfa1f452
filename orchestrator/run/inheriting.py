"""Keeping what the sweeps behind a `from:` have searched on out of the new test set."""

from pathlib import Path

import numpy as np

from orchestrator.state.lineage import ancestors
from orchestrator.state.workspace import Workspace
from orchestrator.study.schema import Study
from trainables.data.dataset import Dataset
from trainables.data.groups import NO_GROUP, name_digests
from trainables.data.loading import Fit, load_dataset
from trainables.data.splits import SEARCHED, UNUSED
from trainables.errors import InputError


def identities(dataset: Dataset) -> dict[str, np.ndarray]:
    """The arrays that split.npz keeps to recognise images later, from the weakest to the strongest.

    `groups` matches a new image of a known group, `ids` an edited file, `checksums` a file decoded
    at another size, and `digests` the same pixels in another format.
    """
    return {
        "groups": name_digests(dataset),
        "ids": dataset.ids,
        "checksums": dataset.checksums,
        "digests": dataset.digests,
    }


def earlier_fold_ids(study: Study, dataset: Dataset, workspace: Workspace) -> np.ndarray | None:
    """Each image's fold id in the nearest ancestor sweep that had it, or None if none had any.

    An image that any ancestor searched on is never TEST.
    """
    fold_ids = np.full(len(dataset.ids), UNUSED)
    for folder, ancestor in ancestors(workspace, study):
        earlier = folder.split()
        found = _fold_ids_in(earlier, dataset, _source(ancestor) == _source(study))
        # Within one data set, copies are in their originals' groups already.
        if study.data.path is not None and ancestor.data.path not in (None, study.data.path):
            found[(found == UNUSED) & _copies_of_searched(ancestor, earlier, dataset)] = SEARCHED
        fold_ids = np.where((fold_ids == UNUSED) | ((fold_ids < 0) & (found >= 0)), found, fold_ids)
    return None if (fold_ids == UNUSED).all() else fold_ids


def _copies_of_searched(
    ancestor: Study, earlier: dict[str, np.ndarray], dataset: Dataset
) -> np.ndarray:
    """(N,) bool: near-duplicates of images that the ancestor searched on, if they still exist."""
    from trainables.data.near_duplicates import copies_of  # slow to import

    try:
        old = load_dataset(ancestor.data, fit=Fit(largest=ancestor.candidate({})[0].largest_side))
    except InputError:
        return np.zeros(len(dataset.ids), bool)
    searched = np.isin(old.checksums, earlier["checksums"][earlier["fold_ids"] >= 0])
    return copies_of(dataset, old, np.flatnonzero(searched))


def _source(study: Study) -> str:
    return study.data.name or Path(study.data.path or "").name


def _fold_ids_in(earlier: dict[str, np.ndarray], dataset: Dataset, same_source: bool) -> np.ndarray:
    fold_ids = np.full(len(dataset.ids), UNUSED)
    # Where images share a key, the highest fold id wins, so a trained image beats a tested one.
    order = np.argsort(earlier["fold_ids"], kind="stable")
    for key, values in identities(dataset).items():
        if key not in earlier or (key == "ids" and not same_source):  # 0.2.0 kept no groups
            continue
        pairs = zip(earlier[key][order].tolist(), earlier["fold_ids"][order].tolist(), strict=True)
        known = dict(pairs) | {NO_GROUP: UNUSED}
        found = np.array([known.get(each, UNUSED) for each in values.tolist()])
        fold_ids = np.where(found == UNUSED, fold_ids, found)
    return fold_ids
