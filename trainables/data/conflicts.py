"""Pictures that the data holds more than once, under different labels."""

import numpy as np

from trainables.data.dataset import Dataset
from trainables.errors import InputError, examples

_MOST_LOST = 0.2  # of a class; more is no slip, but a misread layout
_SHOWN = 6


def conflicting(dataset: Dataset) -> np.ndarray:
    """(N,) bool. A few can be left out; many are an error."""
    found = _disagreeing(dataset, dataset.digests)
    classes = np.zeros(len(found), int) if dataset.multilabel else dataset.labels
    if (np.bincount(classes, found) > _MOST_LOST * np.bincount(classes)).any():
        raise InputError(
            f"data: {found.sum():,} of {len(found):,} images also appear under a different label, "
            f"such as {_sets(dataset, dataset.digests, found)}. If the folder holds a copy of "
            "itself, remove the copy, or name the folder inside it that holds the classes. If an "
            "image has several labels, list them in a manifest."
        )
    return found


def conflict_notes(dataset: Dataset, found: np.ndarray) -> list[str]:
    """Near-duplicates under two labels are kept: a small defect may be all that parts them."""
    notes = []
    if found.any():
        notes.append(
            f"{found.sum():,} images are left out, because the same picture has different labels: "
            + _sets(dataset, dataset.digests, found)
        )
    if (alike := _disagreeing(dataset, dataset.copies) & ~found).any():
        notes.append(
            f"{alike.sum():,} images have a near-duplicate under another label, and share its "
            f"side: {_sets(dataset, dataset.copies, alike)}"
        )
    return notes


def _disagreeing(dataset: Dataset, keys: np.ndarray) -> np.ndarray:
    """The images whose key is shared by one with other labels."""
    _, firsts, pictures = np.unique(keys, return_index=True, return_inverse=True)
    labels = dataset.labels.reshape(len(pictures), -1)
    return np.isin(pictures, pictures[(labels != labels[firsts[pictures]]).any(1)])


def _sets(dataset: Dataset, keys: np.ndarray, found: np.ndarray) -> str:
    keys, ids = keys[found], dataset.ids[found]
    shown = list(dict.fromkeys(keys.tolist()))[:_SHOWN]
    return examples([" = ".join(ids[keys == each][:3]) for each in shown])
