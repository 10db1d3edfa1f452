"""Pictures that the data holds more than once, under different labels."""

import numpy as np

from trainables.data.dataset import Dataset
from trainables.data.groups import public_ids
from trainables.errors import InputError, examples

_MOST_LOST = 0.2  # of a class; more is no slip, but a misread layout
_SHOWN = 6


def conflicting(dataset: Dataset) -> np.ndarray:
    """(N,) bool. A few can be left out; many are an error."""
    _, firsts, pictures = np.unique(dataset.digests, return_index=True, return_inverse=True)
    labels = dataset.labels.reshape(len(pictures), -1)
    differs = (labels != labels[firsts[pictures]]).any(1)
    found = np.isin(pictures, pictures[differs])
    classes = np.zeros(len(found), int) if dataset.multilabel else dataset.labels
    if (np.bincount(classes, found) > _MOST_LOST * np.bincount(classes)).any():
        raise InputError(
            f"data: {found.sum():,} of {len(found):,} images also appear under a different label, "
            f"such as {_pairs(dataset, found, dataset.ids)}. If the folder holds a copy of itself, "
            "remove the copy. If an image has several labels, list them in a manifest."
        )
    return found


def conflict_notes(dataset: Dataset, found: np.ndarray) -> tuple[str, ...]:
    if not found.any():
        return ()
    ids = np.array(public_ids(dataset, np.arange(len(found))))
    return (
        f"{found.sum():,} images are left out, because the same picture has different labels: "
        + _pairs(dataset, found, ids),
    )


def _pairs(dataset: Dataset, found: np.ndarray, ids: np.ndarray) -> str:
    digests, ids = dataset.digests[found], ids[found]
    shown = list(dict.fromkeys(digests.tolist()))[:_SHOWN]
    return examples([" = ".join(ids[digests == each][:3]) for each in shown])
