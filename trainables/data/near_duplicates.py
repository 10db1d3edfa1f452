"""Sets of images that are copies of one photo: saved again, resized, brightened or mirrored."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from trainables.data.dataset import Dataset
from trainables.data.image_io import array_thumbnail
from trainables.data.roboflow_copies import augmented_pairs
from trainables.data.similarity import FARTHEST, describe, distances, near_pairs

# If more than 5 similar images make up nearly a whole class, as under a fixed camera, they are not
# treated as copies. No split could both keep them together and validate the class.
_FEW, _WHOLE_CLASS = 5, 0.9


def find_copies(
    thumbnails: np.ndarray, ids: Sequence[str], labels: np.ndarray
) -> tuple[np.ndarray, int]:
    """For each image, the first row among its copies and itself.

    Also returns how many images were not joined because nearly their whole class looks the same.
    """
    classes = labels if labels.ndim == 1 else np.unique(labels, axis=0, return_inverse=True)[1]
    augmented = augmented_pairs(ids, classes, thumbnails)
    return _clusters(describe(thumbnails), _class_sizes(labels), augmented)


def copies_of(new: Dataset, old: Dataset, rows: np.ndarray) -> np.ndarray:
    """(len(new),) bool: which new images are near-duplicates of these rows of `old`.

    The two may have been decoded at different sizes.
    """
    thumbnails = np.concatenate([_thumbnails(old), _thumbnails(new)])
    classes = np.array(_class_names(old) + _class_names(new))
    augmented = augmented_pairs(chain(old.ids, new.ids), classes, thumbnails)
    class_sizes = np.pad(_class_sizes(old.labels), (0, len(new.ids)))
    firsts, _ = _clusters(describe(thumbnails), class_sizes, augmented)
    return np.isin(firsts[len(old.ids) :], firsts[: len(old.ids)][rows])


def _clusters(
    descriptors: np.ndarray, class_sizes: np.ndarray, augmented: np.ndarray
) -> tuple[np.ndarray, int]:
    firsts = _join_nearest_first(descriptors)
    alike = _whole_classes(firsts, class_sizes)
    firsts[alike] = np.flatnonzero(alike)
    sets = DisjointSet(np.unique(firsts[augmented]).tolist())
    for one, other in firsts[augmented].tolist():
        sets.merge(one, other)
    return _first_rows(sets, len(firsts))[firsts], int(alike.sum())


def _join_nearest_first(descriptors: np.ndarray) -> np.ndarray:
    """Cluster near pairs. Clusters merge only if their roots are near too, to prevent chains."""
    pairs = near_pairs(descriptors)
    sets = DisjointSet(np.unique(pairs).tolist())
    for pair in pairs:
        one, other = (sets[row] for row in pair.tolist())
        if one != other and distances(descriptors[[one]], descriptors[[other]]) < FARTHEST:
            sets.merge(one, other)
    return _first_rows(sets, len(descriptors))


def _first_rows(sets: DisjointSet, count: int) -> np.ndarray:
    firsts = np.arange(count)
    for members in sets.subsets():
        firsts[list(members)] = min(members)
    return firsts


def _whole_classes(firsts: np.ndarray, class_sizes: np.ndarray) -> np.ndarray:
    """Which images are in a set that is nearly all of a class. A class size of 0 is not counted."""
    members = np.bincount(firsts, class_sizes > 0)[firsts]
    typical_class = np.bincount(firsts, class_sizes)[firsts] / np.maximum(members, 1)
    return (members > _FEW) & (members > _WHOLE_CLASS * typical_class)


def _class_sizes(labels: np.ndarray) -> np.ndarray:
    """For each image, how many are in its class; with several, in its rarest."""
    if labels.ndim == 1:
        return np.bincount(labels)[labels]
    present = labels == 1
    sizes = np.broadcast_to(present.sum(0), present.shape)
    return sizes.min(1, where=present, initial=len(labels))


def _class_names(dataset: Dataset) -> list[str]:
    """Names, unlike numbers, mean the same in two data sets."""
    names = np.array(dataset.classes)
    if not dataset.multilabel:
        return names[dataset.labels].tolist()
    return [";".join(sorted(names[row == 1])) for row in dataset.labels]


def _thumbnails(dataset: Dataset) -> np.ndarray:
    """The cached thumbnails, or new ones for standard data, which is cached without them."""
    if dataset.thumbnails is not None:
        return dataset.thumbnails
    return np.stack([array_thumbnail(each) for each in dataset.images])
