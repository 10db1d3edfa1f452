"""Which new images a sweep has already seen: themselves, as copies, or through their groups."""

import numpy as np

from orchestrator.tracking.reader import PublishedSweep
from trainables.data.dataset import Dataset
from trainables.data.groups import NO_GROUP, groups_of, name_digests
from trainables.data.near_duplicates import copies_of
from trainables.errors import InputError


def seen_by(sweep: PublishedSweep, new: Dataset, own: Dataset | None) -> np.ndarray:
    """(N,) bool. `own` is the sweep's data, if it can still be read."""
    evidence = sweep.evidence
    trained = evidence.digests[np.isin(evidence.groups, evidence.groups[evidence.fold_ids >= 0])]
    seen = np.isin(new.digests, trained)
    if own is not None:
        seen |= copies_of(new, own, np.flatnonzero(np.isin(own.digests, trained)))
    if new.has_named_groups:
        names = name_digests(new)
        seen |= np.isin(names, _trained_groups(sweep, own, trained)) & (names != NO_GROUP)
    groups = groups_of(new)
    return np.isin(groups, groups[seen])


def _trained_groups(sweep: PublishedSweep, own: Dataset | None, trained: np.ndarray) -> np.ndarray:
    """Digests of their names, which MLflow never gets: short names could be guessed from them."""
    folder = sweep.location.workspace.folder(sweep.name)
    kept = folder.split() if folder.exists and folder.state().about.id == sweep.id else {}
    if "groups" in kept:
        return kept["groups"][np.isin(kept["digests"], trained)]
    if own is not None:
        return name_digests(own)[np.isin(own.digests, trained)]
    if sweep.evidence.named_groups:
        raise InputError(
            f"these images are in groups, and MLflow does not know which groups '{sweep.name}' "
            "trained on. Run this in its workspace, or say with --data where its images are."
        )
    return np.empty(0, np.uint64)
