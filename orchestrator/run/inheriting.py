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
    """What a workspace keeps to recognise an image. The later ones count for more.

    They are its group if it is new, its name if it was edited, its file at another size, and its
    pixels in another format.
    """
    return {
        "groups": name_digests(dataset),
        "ids": dataset.ids,
        "checksums": dataset.checksums,
        "digests": dataset.digests,
    }


def earlier_fold_ids(study: Study, dataset: Dataset, workspace: Workspace) -> np.ndarray | None:
    """Each image's fold id in the nearest sweep that had it, or None if none had any."""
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
    """None can be told once the ancestor's images are gone."""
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
    order = np.argsort(earlier["fold_ids"], kind="stable")  # of twins, a trained one counts
    for key, values in identities(dataset).items():
        if key not in earlier or (key == "ids" and not same_source):  # 0.2.0 kept no groups
            continue
        pairs = zip(earlier[key][order].tolist(), earlier["fold_ids"][order].tolist(), strict=True)
        known = dict(pairs) | {NO_GROUP: UNUSED}
        found = np.array([known.get(each, UNUSED) for each in values.tolist()])
        fold_ids = np.where(found == UNUSED, fold_ids, found)
    return fold_ids
