"""What a sweep records about its data."""

from pathlib import Path

from orchestrator.search.summary import DataFacts
from orchestrator.study.schema import Study
from trainables import cache
from trainables.data.dataset import Dataset
from trainables.data.published import PUBLISHED
from trainables.data.splits import Split


def data_facts(study: Study, dataset: Dataset, split: Split) -> DataFacts:
    name, test = study.data.name or Path(study.data.path or "").name, split.test
    content = study.data.name or dataset.checksums[test].tolist()
    whole = PUBLISHED[study.data.name].images if study.data.name else len(dataset.ids)
    return DataFacts(
        name=name,
        fingerprint=dataset.fingerprint,
        test_fingerprint=cache.key(
            content, dataset.ids[test].tolist(), dataset.labels[test].tolist()
        ),
        multilabel=dataset.multilabel,
        complete=min(study.data.limit or whole, len(dataset.ids)) >= whole,
        validation_images=len(split.validation(0)),
        notes=list(split.notes),
    )
