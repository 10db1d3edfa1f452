"""Finding test images that are other crops of a training or validation image.

Thumbnails miss these, but a pretrained network's features hardly change with the crop.
"""

import numpy as np
import torch
from torch.nn import functional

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
    """Whitened unit vectors, in which what many images share, such as a class, counts less."""
    sample = torch.tensor(development[:: len(development) // _SAMPLE + 1], dtype=torch.float32)
    mean, covariance = sample.mean(0), torch.atleast_2d(sample.T.cov())
    # The mean variance is added, or the weakest directions, which are noise, would count most.
    covariance.diagonal().add_(covariance.diagonal().mean().clamp(1e-12))
    factor = torch.linalg.cholesky(covariance, upper=True)
    centred = (torch.tensor(each, dtype=torch.float32) - mean for each in (development, test))
    whitened = (torch.linalg.solve_triangular(factor, c, upper=True, left=False) for c in centred)
    return [functional.normalize(each).numpy() for each in whitened]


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
