"""Pictures that the data holds more than once, under different labels."""

import numpy as np

from trainables.data.dataset import Dataset
from trainables.errors import InputError, examples

# Losing a larger share of a class suggests a misread layout rather than labelling mistakes.
_MAX_LOST_SHARE = 0.2
_SHOWN = 6


def conflicting(dataset: Dataset) -> np.ndarray:
    """(N,) bool: images whose exact duplicate has another label. Raises if there are many."""
    found = _disagreeing(dataset, dataset.digests)
    classes = np.zeros(len(found), int) if dataset.multilabel else dataset.labels
    if (np.bincount(classes, found) > _MAX_LOST_SHARE * np.bincount(classes)).any():
        shown = _duplicate_examples(dataset, dataset.digests, found)
        raise InputError(
            f"data: {found.sum():,} of {len(found):,} images also appear under a different label, "
            f"such as {shown}. If the folder holds a copy of itself, remove the copy, or name the "
            "folder inside it that holds the classes. If an image has several labels, list them "
            "in a manifest."
        )
    return found


def conflict_notes(dataset: Dataset, found: np.ndarray) -> list[str]:
    """Notes on the `found` images, and on near-duplicates that have different labels.

    The latter are kept, since a small defect may be the only difference between two classes.
    """
    notes = []
    if found.any():
        notes.append(
            f"{found.sum():,} images are left out, because the same picture has different labels: "
            + _duplicate_examples(dataset, dataset.digests, found)
        )
    if (alike := _disagreeing(dataset, dataset.copies) & ~found).any():
        notes.append(
            f"{alike.sum():,} images have a near-duplicate under another label, and share its "
            f"side: {_duplicate_examples(dataset, dataset.copies, alike)}"
        )
    return notes


def _disagreeing(dataset: Dataset, keys: np.ndarray) -> np.ndarray:
    """The images whose key is shared by one with other labels."""
    _, firsts, pictures = np.unique(keys, return_index=True, return_inverse=True)
    labels = dataset.labels.reshape(len(pictures), -1)
    return np.isin(pictures, pictures[(labels != labels[firsts[pictures]]).any(1)])


def _duplicate_examples(dataset: Dataset, keys: np.ndarray, found: np.ndarray) -> str:
    """Examples for a message, such as `a.png = b.png`."""
    keys, ids = keys[found], dataset.ids[found]
    shown = list(dict.fromkeys(keys.tolist()))[:_SHOWN]
    return examples([" = ".join(ids[keys == each][:3]) for each in shown])
