"""Which images test, which validate each fold, and which train."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trainables.data.conflicts import conflict_notes, conflicting
from trainables.data.dataset import Dataset
from trainables.data.group_split import FREE, fill_gaps, group_split
from trainables.data.groups import groups_of
from trainables.data.source import Part
from trainables.data.spec import DataSpec
from trainables.errors import InputError, examples

# An image's fold id is the number of the fold that it validates, or one of these codes.
UNUSED, TEST, TRAIN_ONLY = -2, -1, 127
SEARCHED = 126  # only in `earlier`: a search saw its group or a copy, so it may not be TEST
DEFAULT_TEST_SHARE = 0.2
_NAMED = 20  # classes, in one message


@dataclass(frozen=True, eq=False)
class Split:
    fold_ids: np.ndarray  # (N,) int8
    notes: tuple[str, ...] = ()

    @property
    def test(self) -> np.ndarray:
        return np.flatnonzero(self.fold_ids == TEST)

    @property
    def development(self) -> np.ndarray:
        """Every image that a search may see."""
        return np.flatnonzero(self.fold_ids >= 0)

    def train(self, fold: int) -> np.ndarray:
        return np.flatnonzero((self.fold_ids >= 0) & (self.fold_ids != fold))

    def validation(self, fold: int) -> np.ndarray:
        return np.flatnonzero(self.fold_ids == fold)


def make_split(dataset: Dataset, spec: DataSpec, earlier: np.ndarray | None = None) -> Split:
    """`earlier` is each image's fold id in a former sweep (UNUSED if new), which it keeps."""
    if len(dataset.classes) < 2:
        raise InputError(
            f"data: a classifier needs two classes, but there is only {dataset.classes}"
        )
    # One random stream per step, so that the number of folds changes neither subset nor test set.
    for_limit, for_test, for_folds = np.random.default_rng(spec.seed).spawn(3)
    count = len(dataset.ids)
    splitter = _Splitter(dataset, spec, np.full(count, UNUSED) if earlier is None else earlier)
    conflicts = np.zeros(count, bool) if spec.name else conflicting(dataset)
    rows = splitter.subset(np.flatnonzero(~conflicts), for_limit)
    held = splitter.held_out(rows, for_test)
    tested, developed = rows[held], rows[~held]
    leaked = np.isin(splitter.groups[tested], splitter.groups[developed]) | (
        splitter.earlier[tested] >= 0
    )

    fold_ids = np.full(count, UNUSED, np.int8)
    fold_ids[tested[~leaked]] = TEST
    fold_ids[developed] = splitter.folds(developed, len(rows), for_folds)
    notes = [*dataset.notes, *conflict_notes(dataset, conflicts)]
    if earlier is not None:
        notes.append(f"{(earlier[rows] != UNUSED).sum():,} images keep their side")
    notes += _leak_notes(dataset, tested[leaked])
    split = Split(fold_ids, tuple(notes))
    if (problem := _split_problem(dataset, split, spec, splitter.groups)) is not None:
        raise InputError(problem + _folder_advice(dataset, spec))
    return split


class _Splitter:
    """The steps of a split: subset, test set, folds. Each takes the rows that the last one left."""

    def __init__(self, dataset: Dataset, spec: DataSpec, earlier: np.ndarray) -> None:
        self.dataset, self.spec = dataset, spec
        self.strata, self.groups = _strata(dataset.labels), groups_of(dataset)
        # Mark new images whose group an earlier sweep searched on. Do so before `limit` takes a
        # subset, which might drop the searched image itself.
        related = np.isin(self.groups, self.groups[earlier >= 0])
        self.earlier = np.where(related & (earlier == UNUSED), SEARCHED, earlier)

    def subset(self, rows: np.ndarray, random: np.random.Generator) -> np.ndarray:
        if self.spec.limit is None or self.spec.limit >= len(rows):
            return rows
        share, strata = self.spec.limit / len(rows), self.strata * len(Part) + self.dataset.parts
        return rows[group_split(strata[rows], rows, (share, 1 - share), random) == 0]

    def held_out(self, rows: np.ndarray, random: np.random.Generator) -> np.ndarray:
        dataset, spec, earlier = self.dataset, self.spec, self.earlier[rows]
        test = spec.test or ("official" if dataset.parts.any() else DEFAULT_TEST_SHARE)
        if test == "none":
            return np.zeros(len(rows), bool)
        if test == "official":
            held = dataset.parts[rows] == _official_test_part(dataset, spec)
            # A standard test set stays as is.
            return held if spec.name else held | (earlier == TEST)
        outsized = _outsized(self.groups[rows], test * len(rows))
        pinned = np.select([earlier == TEST, (earlier >= 0) | outsized], [0, 1], FREE)
        return (self._split(rows, (test, 1 - test), random, pinned) == 0) | (earlier == TEST)

    def folds(self, rows: np.ndarray, total: int, random: np.random.Generator) -> np.ndarray:
        """The fold ids of the non-test `rows`. `total` counts the test images too."""
        spec, known = self.spec, np.where(self.earlier == SEARCHED, UNUSED, self.earlier)
        earlier = known[rows]
        if spec.folds > 1:
            same_folds = known.max() == spec.folds - 1
            pinned = np.where(same_folds & (earlier >= 0), earlier, FREE)
            return self._split(rows, [1 / spec.folds] * spec.folds, random, pinned)
        if spec.validation == "official":
            parts, groups = self.dataset.parts[rows], self.groups[rows]
            trains = np.isin(groups, groups[parts == Part.TRAIN]) & (parts != Part.TEST)
            return np.select([trains, parts == Part.VALIDATION], [TRAIN_ONLY, 0], UNUSED)
        share = spec.validation * total / max(len(rows), 1)
        if share >= 1:
            raise InputError(f"data.validation: {spec.validation} leaves no images to train on")
        same_folds = known.max() == TRAIN_ONLY
        pinned = np.where(same_folds & (earlier >= 0), earlier != 0, FREE)
        return np.where(self._split(rows, (share, 1 - share), random, pinned) == 0, 0, TRAIN_ONLY)

    def _split(
        self,
        rows: np.ndarray,
        shares: Sequence[float],
        random: np.random.Generator,
        pinned: np.ndarray,
    ) -> np.ndarray:
        strata, groups = self.strata[rows], self.groups[rows]
        subsets = group_split(strata, groups, shares, random, pinned)
        return fill_gaps(strata, groups, subsets, len(shares), pinned)


def _outsized(groups: np.ndarray, test_size: float) -> np.ndarray:
    """Images whose group would be over a quarter of the test set, if enough others can fill it."""
    _, members, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    large = sizes[members] > max(test_size / 4, 1)
    return large & ((~large).sum() >= 2 * test_size)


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
    """The class to stratify each image by: for multi-label data, its rarest."""
    if labels.ndim == 1:
        return labels
    present = labels == 1
    rarest = np.where(present, present.sum(0), np.inf).argmin(1)
    return np.where(present.any(1), rarest, labels.shape[1])


def _leak_notes(dataset: Dataset, rows: np.ndarray) -> tuple[str, ...]:
    if not len(rows):
        return ()
    return (
        f"{len(rows)} test image(s) have a duplicate or a member of their group among the "
        "training images, and are left out of the test score: "
        + examples(dataset.ids[rows].tolist()),
    )


def _folder_advice(dataset: Dataset, spec: DataSpec) -> str:
    pairs = zip(dataset.groups.tolist(), dataset.ids.tolist(), strict=True)
    folders = sorted({group for group, id in pairs if group and f"/{group}/" in id})
    if spec.subfolders == "pooled" or not folders:
        return ""
    return (
        f"\nEach folder inside a class is a group, and is never split: {examples(folders)}. If "
        "their images are independent, set `data.subfolders: pooled`."
    )


def _split_problem(
    dataset: Dataset, split: Split, spec: DataSpec, groups: np.ndarray
) -> str | None:
    """Why the split cannot give sound scores, if it cannot."""
    folds = spec.folds
    if spec.test != "none" and not len(split.test):
        return "data.test: no image is left to test on. Add images or say `test: none`."
    if not all(len(split.validation(fold)) for fold in range(folds)):
        return (
            f"data: too few images or groups to validate {folds} fold(s). Add images, lower "
            "`folds`, or with one fold give `validation` a larger share."
        )
    labels = dataset.labels
    subsets = [part(fold) for fold in range(folds) for part in (split.train, split.validation)]
    sound = np.ones(len(dataset.classes), bool)
    for rows in subsets:
        if dataset.multilabel:
            sound &= (labels[rows] == 1).any(0) & (labels[rows] == 0).any(0)
        else:
            sound &= np.bincount(labels[rows], minlength=len(sound)) > 0
    if sound.all():
        return None
    lines = []
    for number in np.flatnonzero(~sound):
        in_class = labels[:, number] == 1 if dataset.multilabel else labels == number
        has = in_class & (split.fold_ids >= 0)
        name, distinct = dataset.classes[number], len(np.unique(groups[has]))
        lines.append(f"  {name}: {has.sum()} outside the test set, {distinct} of them independent")
    rule = "images with and without each class" if dataset.multilabel else "an image of each class"
    more = [f"  and {len(lines) - _NAMED:,} more"] if len(lines) > _NAMED else []
    return (
        f"data: each of the {folds} fold(s) needs {rule} to train and to validate on, and these "
        "classes fall short:\n"
        + "\n".join(lines[:_NAMED] + more)
        + "\nAdd images, remove the class, lower `folds` or raise `limit`."
    )
