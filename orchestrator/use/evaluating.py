"""Scoring a winner on newly labelled images."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from orchestrator.tracking.stored import StoredSweep
from orchestrator.use.sweep_data import sweep_data
from trainables import metrics
from trainables.data.dataset import Dataset
from trainables.data.groups import NO_GROUP, groups_of, name_digests
from trainables.data.loading import load_dataset
from trainables.data.near_duplicates import copies_of
from trainables.data.source import Progress
from trainables.data.splits import TEST
from trainables.errors import InputError, examples
from trainables.inference.predictor import Card, Predictor

_UNCOMPARED = (
    "The sweep's own images are not where they were, so only exact copies of them are recognised. "
    "--data says where they are now."
)


@dataclass(frozen=True)
class Evaluation:
    name: str
    images: int  # that were scored
    left_out: int  # because the sweep trained or validated on them, or on others of their group
    from_test_set: int  # of those scored, how many were in the sweep's own test set
    scores: dict[str, float]
    notes: list[str]


def evaluate(sweep: StoredSweep, path: Path, moved: Path | None, progress: Progress) -> Evaluation:
    predictor, spec = Predictor.load(sweep.model_folder), sweep.summary.study.data
    reading = spec.for_other(path, predictor.card.classes)
    dataset = load_dataset(reading, progress, predictor.card.fit)
    labels, evidence = _relabelled(dataset, predictor.card), sweep.evidence
    notes = [*dataset.notes, *_group_notes(sweep, dataset)]
    own = _own_data(sweep, predictor.card, moved, progress)
    rows = np.flatnonzero(~_seen_by(sweep, dataset, own))
    if not len(rows):
        raise InputError(
            f"'{sweep.name}' was trained on every image in {path}, or on others of their groups, "
            "so none can test it"
        )
    if own is None and spec.path is not None:
        notes.append(_UNCOMPARED)
    tested = evidence.digests[evidence.fold_ids == TEST]
    return Evaluation(
        name=sweep.name,
        images=len(rows),
        left_out=len(labels) - len(rows),
        from_test_set=int(np.isin(dataset.digests[rows], tested).sum()),
        scores=metrics.score_all(labels[rows], predictor.probabilities(dataset.images, rows)),
        notes=notes,
    )


def _group_notes(sweep: StoredSweep, dataset: Dataset) -> list[str]:
    """Warn if the sweep's images had groups and these have none.

    Raises if their label file has unused columns, since one may hold the groups by another name.
    """
    if not sweep.evidence.named_groups or dataset.has_named_groups:
        return []
    if dataset.has_unused_columns:
        column = sweep.summary.study.data.columns.group or "group"
        raise InputError(
            f"'{sweep.name}' kept groups together, but no column here is known to hold them. "
            f"Call the one that does '{column}', or if none does, remove the unused columns."
        )
    return ["These images name no groups, so none is taken to be of a group that was trained on."]


def _own_data(
    sweep: StoredSweep, card: Card, moved: Path | None, progress: Progress
) -> Dataset | None:
    """The user's images that the sweep ran on, unless they are gone."""
    if sweep.summary.study.data.path is None:
        return None
    try:
        return sweep_data(sweep, card, moved, progress)
    except InputError:
        if moved is not None:
            raise
        return None


def _relabelled(dataset: Dataset, card: Card) -> np.ndarray:
    """The data's labels in the winner's numbering of the classes."""
    if unknown := [name for name in dataset.classes if name not in card.classes]:
        raise InputError(
            f"the winner does not know the class(es) {examples(unknown)}. "
            f"It knows {examples(card.classes)}."
        )
    numbers = np.array([card.classes.index(name) for name in dataset.classes])
    if not card.calibration.multilabel:
        if dataset.multilabel:
            raise InputError("these images have several labels each, but the winner gives one")
        return numbers[dataset.labels]
    labels = np.zeros((len(dataset.labels), len(card.classes)), np.int8)
    if dataset.multilabel:
        labels[:, numbers] = dataset.labels
    else:
        labels[np.arange(len(labels)), numbers[dataset.labels]] = 1
    return labels


def _seen_by(sweep: StoredSweep, new: Dataset, own: Dataset | None) -> np.ndarray:
    """(N,) bool: new images that the sweep trained on, or copies or group members of those.

    `own` is the sweep's data, if it can still be read.
    """
    evidence = sweep.evidence
    trained = evidence.digests[np.isin(evidence.groups, evidence.groups[evidence.fold_ids >= 0])]
    seen = np.isin(new.digests, trained)
    if own is not None:
        seen |= copies_of(new, own, np.flatnonzero(np.isin(own.digests, trained)))
    if new.has_named_groups:
        names = name_digests(new)
        seen |= np.isin(names, _trained_groups(sweep, own, trained)) & (names != NO_GROUP)
    groups = groups_of(new)
    return np.isin(groups, groups[seen])


def _trained_groups(sweep: StoredSweep, own: Dataset | None, trained: np.ndarray) -> np.ndarray:
    """Hashes of the names of the groups that the sweep trained on.

    They come from the workspace or the data. MLflow never gets them, as short names could be
    guessed from their hashes.
    """
    folder = sweep.location.workspace.folder(sweep.name)
    kept = folder.split() if folder.exists and folder.state().about.id == sweep.id else {}
    if "groups" in kept:
        return kept["groups"][np.isin(kept["digests"], trained)]
    if own is not None:
        return name_digests(own)[np.isin(own.digests, trained)]
    if sweep.evidence.named_groups:
        raise InputError(
            f"these images are in groups, and MLflow does not know which groups '{sweep.name}' "
            "trained on. Run this in its workspace, or say with --data where its images are."
        )
    return np.empty(0, np.uint64)
