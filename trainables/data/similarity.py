"""Finding near-duplicates: thumbnails much nearer to each other than to merely similar ones.

A fixed threshold fails, as two handwritten 1s are nearer than a photo is to its brightened copy. So
each image gets its own radius, from how crowded its neighbourhood is.
"""

from collections.abc import Iterator

import numpy as np
from scipy.fft import dctn

from trainables.data.image_io import THUMBNAIL

# Distances are between unit vectors: 0 for equal images, about 1.4 for unrelated ones.
FARTHEST = 0.5  # the largest distance at which an image can be a copy
_UNRELATED = 1.4
_RANK, _RATIO = 10, 0.35  # a copy is under 0.35 times as far away as the tenth neighbour
# Nearer images do not count as neighbours, or an image with over ten copies would have none found.
_ALMOST_EQUAL = 0.15
_CLUSTER_RADIUS = 0.3

# A descriptor holds the coarse terms of a thumbnail's cosine transform, less the mean. Mirroring
# changes only the sign of those that are odd from left to right; the even ones come first.
_DOWN, _ACROSS = np.divmod(np.arange(THUMBNAIL**2), THUMBNAIL)
_FREQUENCY = np.hypot(_DOWN, _ACROSS).astype(np.float32)
_COARSE = np.flatnonzero((_FREQUENCY > 0) & (_FREQUENCY < 13))
_TERMS = _COARSE[np.argsort(_ACROSS[_COARSE] % 2, kind="stable")]
_EVEN = int((_ACROSS[_TERMS] % 2 == 0).sum())
# A descriptor's norm. Its terms are integers, so dot products are exact in float32 on any machine.
_LENGTH = 2048

_ALL_PAIRS = 10_000  # images, up to which each is compared with every other
# For larger sets, an inverted file index: images per cell, and nearest cells that an image joins.
_CELL, _PROBES = 400, 5
_CHUNK = 256  # rows compared at once


def describe(thumbnails: np.ndarray) -> np.ndarray:
    """int16 (N, terms) descriptors, invariant to brightness and contrast. Zeros if blank."""
    descriptors = np.empty((len(thumbnails), len(_TERMS)), np.int16)
    for rows in _chunks(np.arange(len(thumbnails))):
        spectra = dctn(thumbnails[rows].astype(np.float32), axes=(1, 2), norm="ortho")
        # High frequencies are weak in photos. Weighting them up makes edges count as much as
        # lighting.
        terms = spectra.reshape(len(rows), -1)[:, _TERMS] * _FREQUENCY[_TERMS]
        lengths = np.maximum(np.linalg.norm(terms, axis=1, keepdims=True), 1)
        descriptors[rows] = np.rint(terms * (_LENGTH / lengths))
    return descriptors


def distances(some: np.ndarray, others: np.ndarray) -> np.ndarray:
    """(len(some), len(others)), each to the other image or its mirror image, if that is nearer."""
    return _distance(_products(some, others))


def near_pairs(descriptors: np.ndarray) -> np.ndarray:
    """(pairs, 2) rows, the nearest first. Enough to connect the copies, not all pairs of them."""
    pairs, apart = [np.empty((0, 2), np.int64)], [np.empty(0, np.float32)]
    for members, candidates in _cells(descriptors):
        for rows in _chunks(members):
            others = np.union1d(candidates, rows)
            own, other, distance = _links(descriptors, rows, others)
            pairs.append(np.stack([own, other], 1))
            apart.append(distance)
    return np.concatenate(pairs)[np.argsort(np.concatenate(apart), kind="stable")]


def _chunks(rows: np.ndarray) -> Iterator[np.ndarray]:
    return (rows[at : at + _CHUNK] for at in range(0, len(rows), _CHUNK))


def _products(some: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Dot products with each other image or its mirror image, whichever is larger."""
    some, others = some.astype(np.float32), others.astype(np.float32)
    products = some[:, _EVEN:] @ others[:, _EVEN:].T
    np.abs(products, out=products)
    products += some[:, :_EVEN] @ others[:, :_EVEN].T
    return products


def _distance(products: np.ndarray) -> np.ndarray:
    return np.sqrt(np.maximum(2 - products * np.float32(2 / _LENGTH**2), 0))


def _product(distance: np.ndarray | float) -> np.ndarray | float:
    return (1 - distance**2 / 2) * _LENGTH**2


def _links(descriptors: np.ndarray, rows: np.ndarray, others: np.ndarray) -> list[np.ndarray]:
    """Joins each row to its nearest copy, and each copy to the first row that it is a copy of."""
    products = _products(descriptors[rows], descriptors[others])
    products[np.arange(len(rows)), np.searchsorted(others, rows)] = 0
    may_have_copy = products.max(1) > _product(FARTHEST)
    rows, products = rows[may_have_copy], products[may_have_copy]
    if not len(rows):
        return [rows, rows, np.empty(0, np.float32)]
    inside = products > _product(_radii(products)[:, None])
    with_copy, copied = np.flatnonzero(inside.any(1)), np.flatnonzero(inside.any(0))
    own = np.concatenate([with_copy, inside[:, copied].argmax(0)])
    other = np.concatenate([products[with_copy].argmax(1), copied])
    return [rows[own], others[other], _distance(products[own, other])]


def _radii(products: np.ndarray) -> np.ndarray:
    """For each row, the distance within which another image is a copy."""
    neighbour = _neighbour_distance(products, _ALMOST_EQUAL)
    # Many copies that are further apart than _ALMOST_EQUAL form a tight cluster with nothing around
    # it. For those, take the neighbours from outside the cluster.
    crowded = np.flatnonzero(neighbour < _CLUSTER_RADIUS)
    beyond = _neighbour_distance(products[crowded], _CLUSTER_RADIUS)
    neighbour[crowded] = np.where(_RATIO * beyond > _CLUSTER_RADIUS, beyond, neighbour[crowded])
    return np.minimum(_RATIO * neighbour, FARTHEST)


def _neighbour_distance(products: np.ndarray, skipped: float) -> np.ndarray:
    """For each row, the distance to its tenth neighbour, ignoring those nearer than `skipped`."""
    if products.shape[1] < _RANK:
        return np.full(len(products), _UNRELATED)
    distinct = np.where(products > _product(skipped), 0, products)
    return _distance(np.partition(distinct, -_RANK, axis=1)[:, -_RANK])


def _cells(descriptors: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Rows, and the rows to compare them with: an inverted file, as in vector search."""
    rows = np.flatnonzero(descriptors.any(1))
    if len(rows) <= _ALL_PAIRS:
        yield rows, rows
        return
    centres = _centres(descriptors, rows)
    nearest = _nearest_centres(descriptors, rows, centres, _PROBES)
    offered = np.argsort(nearest.ravel(), kind="stable")
    ends = np.bincount(nearest.ravel()).cumsum()
    for cell in np.split(offered, ends[:-1]):
        candidates, probe = np.divmod(cell, _PROBES)
        step = len(cell) // (2 * _ALL_PAIRS) + 1  # above 1 only where very many images are alike
        yield rows[candidates[probe == 0]], rows[candidates[::step]]


def _centres(descriptors: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """A few rounds of spherical k-means on a sample, in whole numbers like the descriptors."""
    count = len(rows) // _CELL
    sample = np.random.default_rng(0).choice(rows, 40 * count, replace=False)
    centres = descriptors[sample[:count]]
    for _ in range(4):
        cells = _nearest_centres(descriptors, sample, centres, 1)[:, 0]
        members = descriptors[sample].astype(np.int64)
        mirrored = (members[:, _EVEN:] * centres[cells, _EVEN:]).sum(1) < 0
        members[mirrored, _EVEN:] *= -1
        sums = centres.astype(np.int64)
        np.add.at(sums, cells, members)
        centres = np.rint(sums * (_LENGTH / np.linalg.norm(sums, axis=1, keepdims=True)))
    return centres


def _nearest_centres(
    descriptors: np.ndarray, rows: np.ndarray, centres: np.ndarray, count: int
) -> np.ndarray:
    """(len(rows), count), the nearest first."""
    nearest = np.empty((len(rows), count), np.int32)
    for part in _chunks(np.arange(len(rows))):
        products = _products(descriptors[rows[part]], centres)
        for rank in range(count):
            nearest[part, rank] = best = products.argmax(1)
            products[np.arange(len(part)), best] = -np.inf
    return nearest
