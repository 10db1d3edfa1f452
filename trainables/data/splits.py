"""Which images test, which validate each fold, and which train."""

from dataclasses import dataclass

import numpy as np

from trainables.data.dataset import Dataset
from trainables.data.dealing import FREE, deal
from trainables.data.source import Part
from trainables.data.spec import DataSpec
from trainables.errors import InputError, examples

# An image's side is the number of the fold that it validates, or one of these.
UNUSED, TEST, TRAIN_ONLY = -2, -1, 127
DEFAULT_TEST_SHARE = 0.2


@dataclass(frozen=True, eq=False)
class Split:
    sides: np.ndarray  # (N,) int8
    notes: tuple[str, ...] = ()

    @property
    def test(self) -> np.ndarray:
        return np.flatnonzero(self.sides == TEST)

    @property
    def development(self) -> np.ndarray:
        """Every image that a search may see."""
        return np.flatnonzero(self.sides >= 0)

    def train(self, fold: int) -> np.ndarray:
        return np.flatnonzero((self.sides >= 0) & (self.sides != fold))

    def validation(self, fold: int) -> np.ndarray:
        return np.flatnonzero(self.sides == fold)


def make_split(dataset: Dataset, spec: DataSpec, earlier: np.ndarray | None = None) -> Split:
    """`earlier` is each image's side in a former sweep (UNUSED if new), which it keeps."""
    if len(dataset.classes) < 2:
        raise InputError(
            f"data: a classifier needs two classes, but there is only {dataset.classes}"
        )
    # A stream per step, so that the folds have no bearing on the subset or the test set.
    for_limit, for_test, for_folds = np.random.default_rng(spec.seed).spawn(3)
    strata, groups = _strata(dataset.labels), groups_of(dataset)
    kept = () if earlier is None else (f"{(earlier != UNUSED).sum():,} images keep their side",)
    earlier = np.full(len(strata), UNUSED) if earlier is None else earlier
    sides = np.full(len(strata), UNUSED, np.int8)

    rows = np.arange(len(strata))
    if spec.limit is not None and spec.limit < len(rows):
        share = spec.limit / len(rows)
        rows = rows[
            deal(strata * len(Part) + dataset.parts, rows, (share, 1 - share), for_limit) == 0
        ]
    total = len(rows)

    test = spec.test or ("official" if dataset.parts.any() else DEFAULT_TEST_SHARE)
    if test == "official":
        held = dataset.parts[rows] == _official_test_part(dataset, spec)
    elif test == "none":
        held = np.zeros(total, bool)
    else:
        pinned = np.select([earlier == TEST, earlier >= 0], [0, 1], FREE)[rows]
        held = deal(strata[rows], groups[rows], (test, 1 - test), for_test, pinned) == 0
    if test != "none":
        held |= earlier[rows] == TEST
    tested, rows = rows[held], rows[~held]
    leaked = np.isin(groups[tested], groups[rows]) | (earlier[tested] >= 0)
    sides[tested[~leaked]] = TEST

    if spec.folds > 1:
        same_folds = earlier.max() == spec.folds - 1
        pinned = np.where(same_folds & (earlier >= 0), earlier, FREE)[rows]
        shares = [1 / spec.folds] * spec.folds
        sides[rows] = deal(strata[rows], groups[rows], shares, for_folds, pinned)
    elif spec.validation == "official":
        train, validation = (rows[dataset.parts[rows] == p] for p in (Part.TRAIN, Part.VALIDATION))
        sides[train] = TRAIN_ONLY
        sides[validation] = np.where(np.isin(groups[validation], groups[train]), TRAIN_ONLY, 0)
    else:
        share = spec.validation * total / max(len(rows), 1)
        if share >= 1:
            raise InputError(f"data.validation: {spec.validation} leaves no images to train on")
        same_folds = earlier.max() == TRAIN_ONLY
        pinned = np.where(same_folds & (earlier >= 0), earlier != 0, FREE)[rows]
        dealt = deal(strata[rows], groups[rows], (share, 1 - share), for_folds, pinned)
        sides[rows] = np.where(dealt == 0, 0, TRAIN_ONLY)

    split = Split(sides, dataset.notes + kept + _leak_notes(dataset.ids[tested[leaked]]))
    if test != "none" and not len(split.test):
        raise InputError("data.test: no image is left to test on. Add images or say `test: none`.")
    _check_classes(dataset, split, spec.folds, groups)
    return split


def _official_test_part(dataset: Dataset, spec: DataSpec) -> Part:
    """Data that has only train and val is tested on val."""
    if (dataset.parts == Part.TEST).any():
        return Part.TEST
    if not dataset.parts.any():
        raise InputError("data.test: the data has no split of its own. Give a share, such as 0.2.")
    if spec.folds == 1 and spec.validation == "official":
        raise InputError(
            "data.validation: the data has no test part, so its val part is the test set and "
            "cannot validate too. Give a share, or say `test: none`."
        )
    return Part.VALIDATION


def _strata(labels: np.ndarray) -> np.ndarray:
    """An image's class; with several, its rarest."""
    if labels.ndim == 1:
        return labels
    present = labels == 1
    rarest = np.where(present, present.sum(0), np.inf).argmin(1)
    return np.where(present.any(1), rarest, labels.shape[1])


def groups_of(dataset: Dataset) -> np.ndarray:
    """For images joined by a named group or by equal pixels, the row of the first of them.

    Rows, unlike digests, are the same at any image size, and so then are the splits.
    """
    _, joined = np.unique(dataset.digests, return_inverse=True)
    if len(named := np.flatnonzero(dataset.groups != "")):
        from scipy.sparse import coo_array, csgraph

        nodes = 2 * len(joined)  # the images, then the groups' names
        _, names = np.unique(dataset.groups[named], return_inverse=True)
        links = coo_array((np.ones(len(named)), (joined[named], nodes - 1 - names)), (nodes, nodes))
        joined = csgraph.connected_components(links, directed=False)[1][joined]
    _, firsts, members = np.unique(joined, return_index=True, return_inverse=True)
    return firsts[members]


def _leak_notes(ids: np.ndarray) -> tuple[str, ...]:
    if not len(ids):
        return ()
    return (
        f"{len(ids)} test image(s) have a duplicate or a member of their group among the "
        f"training images, and are left out of the test score: {examples(ids.tolist())}",
    )


def _check_classes(dataset: Dataset, split: Split, folds: int, groups: np.ndarray) -> None:
    if not all(len(split.validation(fold)) for fold in range(folds)):
        raise InputError(
            f"data: too few images or groups to validate {folds} fold(s). Add images, lower "
            "`folds`, or with one fold give `validation` a larger share."
        )
    labels = dataset.labels
    subsets = [split.train(fold) for fold in range(folds)]
    if folds > 1 or dataset.multilabel:
        subsets += [split.validation(fold) for fold in range(folds)]
    sound = np.ones(len(dataset.classes), bool)
    for rows in subsets:
        if dataset.multilabel:
            sound &= (labels[rows] == 1).any(0) & (labels[rows] == 0).any(0)
        else:
            sound &= np.bincount(labels[rows], minlength=len(sound)) > 0
    if sound.all():
        return
    lines = []
    for number in np.flatnonzero(~sound):
        has = (labels[:, number] == 1 if dataset.multilabel else labels == number) & (
            split.sides >= 0
        )
        name, distinct = dataset.classes[number], len(np.unique(groups[has]))
        lines.append(f"  {name}: {has.sum()} outside the test set, {distinct} of them independent")
    rule = "images with and without each class" if dataset.multilabel else "an image of each class"
    raise InputError(
        f"data: each of the {folds} fold(s) needs {rule}, and these classes fall short:\n"
        + "\n".join(lines)
        + "\nAdd images, remove the class, lower `folds` or raise `limit`."
    )
