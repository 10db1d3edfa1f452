"""What a sweep records about its data."""

from pathlib import Path

import numpy as np

from orchestrator.state.summary import DataFacts
from orchestrator.study.schema import Study
from trainables import cache
from trainables.data.dataset import Dataset
from trainables.data.groups import public_notes
from trainables.data.published import PUBLISHED
from trainables.data.splits import Split


def data_facts(study: Study, dataset: Dataset, split: Split) -> DataFacts:
    name = study.data.name or Path(study.data.path or "").name
    folds = [split.validation(fold) for fold in range(study.data.folds)]
    whole = PUBLISHED[study.data.name].images if study.data.name else len(dataset.ids)
    return DataFacts(
        name=name,
        fingerprint=dataset.fingerprint,
        test_fingerprint=_fingerprint(study, dataset, split.test),
        validation_fingerprint=cache.key([_fingerprint(study, dataset, rows) for rows in folds]),
        multilabel=dataset.multilabel,
        complete=min(study.data.limit or whole, len(dataset.ids)) >= whole,
        validation_images=len(folds[0]),
        notes=public_notes(dataset, split.notes),
    )


def _fingerprint(study: Study, dataset: Dataset, rows: np.ndarray) -> str:
    """Of these images and their labels, at whatever size they were decoded."""
    content = study.data.name or dataset.checksums[rows].tolist()
    return cache.key(content, dataset.ids[rows].tolist(), dataset.labels[rows].tolist())
