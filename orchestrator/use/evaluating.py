"""Scoring a winner on newly labelled images."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from orchestrator.tracking.reader import PublishedSweep
from trainables import metrics
from trainables.data.dataset import Dataset
from trainables.data.loading import load_dataset
from trainables.data.source import Progress
from trainables.data.spec import DataSpec
from trainables.data.splits import TEST, groups_of
from trainables.errors import InputError, examples
from trainables.evidence import Evidence
from trainables.predictor import Card, Predictor


@dataclass(frozen=True)
class Evaluation:
    name: str
    images: int  # that were scored
    left_out: int  # because the sweep trained or validated on them, or on others of their group
    from_test_set: int  # of those scored, how many were in the sweep's own test set
    scores: dict[str, float]
    notes: list[str]


def evaluate(sweep: PublishedSweep, path: Path, progress: Progress) -> Evaluation:
    predictor, own = Predictor.load(sweep.model_folder), sweep.summary.study.data
    spec = DataSpec(path=str(path), columns=own.columns, label_separator=own.label_separator)
    dataset = load_dataset(spec, progress, predictor.card.fit)
    labels, evidence = _relabelled(dataset, predictor.card), sweep.evidence
    rows = np.flatnonzero(~_tainted(dataset, evidence))
    if not len(rows):
        raise InputError(
            f"'{sweep.name}' was trained on every image in {path}, or on others of their groups, "
            "so none can test it"
        )
    tested = evidence.digests[evidence.sides == TEST]
    return Evaluation(
        name=sweep.name,
        images=len(rows),
        left_out=len(labels) - len(rows),
        from_test_set=int(np.isin(dataset.digests[rows], tested).sum()),
        scores=metrics.score_all(labels[rows], predictor.probabilities(dataset.images, rows)),
        notes=list(dataset.notes),
    )


def _tainted(dataset: Dataset, evidence: Evidence) -> np.ndarray:
    """Images that share a group with one that was trained on, by the old grouping or the new."""
    related = np.isin(evidence.groups, evidence.groups[evidence.sides >= 0])
    groups = groups_of(dataset)
    return np.isin(groups, groups[np.isin(dataset.digests, evidence.digests[related])])


def _relabelled(dataset: Dataset, card: Card) -> np.ndarray:
    """In the winner's numbering of the classes."""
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
