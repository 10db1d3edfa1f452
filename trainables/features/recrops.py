"""Finding test images that are other crops of a training or validation image.

Thumbnails miss these, but a pretrained network's features hardly change with the crop.
"""

import numpy as np

# A test image and its nearest development image are a recrop if, compared with their tenth
# neighbours, they are at most 0.75 times as far apart and their cosine similarity is 0.35 higher.
_RANK, _RATIO, _MARGIN = 10, 0.75, 0.35
_SAMPLE = 5000  # development images from which the whitening is estimated
_CHUNK = 2**23  # distances held at once


def find_recrops(development: np.ndarray, test: np.ndarray) -> np.ndarray:
    """(len(test),) bool, from a frozen backbone's (N, features) of each set.

    It sees no labels and no predictions, so it cannot favour the images that a model gets right.
    """
    if len(development) <= 2 * _RANK or not len(test):  # too few to have a tenth neighbour
        return np.zeros(len(test), bool)
    development, test = _whitened(development, test)
    nearest, distance, around_test = _neighbours(test, development, _RANK + 1)
    originals, which = np.unique(nearest, return_inverse=True)
    # The first neighbour of a development image is itself.
    around_original = _neighbours(development[originals], development, _RANK + 1)[2][which]
    neighbour = (around_test + around_original) / 2
    margin = (neighbour**2 - distance**2) / 2  # for unit vectors, the difference of the cosines
    return (distance < _RATIO * neighbour) & (margin > _MARGIN)


def _whitened(development: np.ndarray, test: np.ndarray) -> list[np.ndarray]:
    """PCA-whitened unit vectors, in which what many images share, such as a class, counts less."""
    sample = development[:: len(development) // _SAMPLE + 1].astype(np.float64)
    mean = sample.mean(0)
    variances, axes = np.linalg.eigh(np.cov(sample, rowvar=False))
    # The mean variance is added, or the weakest directions, which are noise, would count most.
    projection = (axes / np.sqrt(variances + max(variances.mean(), 1e-12))).astype(np.float32)
    whitened = [
        np.subtract(each, mean, dtype=np.float32) @ projection for each in (development, test)
    ]
    for each in whitened:
        each /= np.maximum(np.linalg.norm(each, axis=1, keepdims=True), 1e-12)
    return whitened


def _neighbours(queries: np.ndarray, known: np.ndarray, rank: int) -> list[np.ndarray]:
    """For each query: the nearest row of `known`, its distance, and that of the `rank`th."""
    nearest, similarities = [], []
    step = max(_CHUNK // len(known), 1)
    for start in range(0, len(queries), step):
        products = queries[start : start + step] @ known.T
        nearest.append(products.argmax(1))
        similarities.append([products.max(1), np.partition(products, -rank, axis=1)[:, -rank]])
    distances = np.sqrt(np.maximum(2 - 2 * np.concatenate(similarities, axis=1), 0))
    return [np.concatenate(nearest), *distances]
