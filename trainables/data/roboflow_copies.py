"""The augmented copies in a Roboflow export, where each photo becomes `NAME.rf.HASH.jpg` files.

A family is the images that share a NAME and a class. They need not be copies, as two uploads may
both be `1.jpg`, but they are few enough to compare at every rotation, crop and mirroring.
"""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import product

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.sparse import csr_array

from trainables.data.image_io import THUMBNAIL

_NAME = re.compile(r"([^/\\]+?)\.rf\.[0-9A-Za-z]{8,}[^/\\]*$")
_LARGEST_FAMILY = 200  # larger families are compared in chunks of this size
# An export counts as augmented if, in a sample of this many families, this share of images match.
_SAMPLE, _MOSTLY = 200, 0.8

# A patch is a disc of rings. Rotating it only shifts each ring, and it misses the corners, which a
# rotation fills with black. Lengths are in a thumbnail's pixels.
_RINGS, _ANGLES = 12 * np.array([0.25, 0.45, 0.65, 0.83, 1]), 32
_SCALES, _SHIFTS = (1, 0.87, 0.75), (0, -1.5, 1.5, -3, 3, -4.5, 4.5)  # the central patch is first
_BLUR, _BACKGROUND = 0.7, 2


def augmented_pairs(ids: Iterable[str], classes: np.ndarray, thumbnails: np.ndarray) -> np.ndarray:
    """(pairs, 2) rows that are copies of one photo. `classes` holds each image's class."""
    families = _families(ids, classes)
    usual = _copies_per_photo(families, thumbnails)
    pairs = [np.empty((0, 2), np.int64)]
    for rows in families:
        # A family of the export's usual size is joined whole, even if its images look different.
        alike = np.ones((usual, usual)) if len(rows) == usual else _matches(thumbnails[rows])
        pairs.append(rows[np.argwhere(np.triu(alike, 1))])
    return np.concatenate(pairs)


def _families(ids: Iterable[str], classes: np.ndarray) -> list[np.ndarray]:
    """The rows that share a name and a class, where there are several."""
    by_name = defaultdict(list)
    for row, each in enumerate(ids):
        if ".rf." in each and (name := _NAME.search(each)):
            by_name[name[1], classes[row]].append(row)
    return [
        np.array(rows[at : at + _LARGEST_FAMILY])
        for rows in by_name.values()
        for at in range(0, len(rows) - 1, _LARGEST_FAMILY - 1)  # chunks overlap by one
    ]


def _copies_per_photo(families: list[np.ndarray], thumbnails: np.ndarray) -> int:
    """The commonest size of a family, if those mostly hold copies; otherwise 0."""
    if not families:
        return 0
    usual, count = Counter(map(len, families)).most_common(1)[0]
    if count < 10:  # too few to tell
        return 0
    sample = [rows for rows in families if len(rows) == usual][:: count // _SAMPLE + 1]
    matched = [_matches(thumbnails[rows]).any(1).mean() for rows in sample]
    return usual if np.mean(matched) >= _MOSTLY else 0


def _matches(thumbnails: np.ndarray) -> np.ndarray:
    """(N, N) bool: whether one image's centre is found in the other."""
    patches = _patches(thumbnails)
    count = len(patches)
    turned = patches[:, 0, _rotations()].reshape(-1, patches.shape[2]).T
    best = np.array([(each @ turned).max(0).reshape(count, -1).max(1) for each in patches])
    np.fill_diagonal(best, 0)
    # The threshold rises with the family's size, as does the best match by chance.
    return np.maximum(best, best.T) > np.clip(0.67 + 0.04 * np.log2(count), 0.73, 0.92)


def _patches(thumbnails: np.ndarray) -> np.ndarray:
    """(N, patches, points), standardised so that their products are correlations."""
    pixels = thumbnails.astype(np.float32)
    blurred, background = (gaussian_filter(pixels, s, axes=(1, 2)) for s in (_BLUR, _BACKGROUND))
    edges = (blurred - background).reshape(len(pixels), -1)
    patches = np.stack([_sampler() @ each for each in edges])
    patches = patches.reshape(len(pixels), -1, len(_RINGS) * _ANGLES)
    patches -= patches.mean(2, keepdims=True)
    return patches / np.maximum(np.linalg.norm(patches, axis=2, keepdims=True), 1)


@functools.cache
def _sampler() -> csr_array:
    """(patches × points, pixels): the weights that interpolate every point of every patch."""
    disc = np.outer(_RINGS, np.exp(2j * np.pi * np.arange(_ANGLES) / _ANGLES)).ravel()
    places = product(_SCALES, _SHIFTS, _SHIFTS)
    points = np.concatenate([scale * disc + complex(x, y) for scale, x, y in places])
    centred = np.clip(np.stack([points.imag, points.real]) + (THUMBNAIL - 1) / 2, 0, THUMBNAIL - 1)
    down, across = np.maximum(1 - abs(centred[..., None] - np.arange(THUMBNAIL)), 0, dtype="f4")
    return csr_array((down[:, :, None] * across[:, None, :]).reshape(len(points), -1))


@functools.cache
def _rotations() -> np.ndarray:
    """(2 × angles, points): the order of a patch's points at each rotation, also mirrored."""
    points = np.arange(len(_RINGS) * _ANGLES).reshape(-1, _ANGLES)
    mirrorings = points, points[:, ::-1]
    return np.array([np.roll(each, by, 1).ravel() for each in mirrorings for by in range(_ANGLES)])
