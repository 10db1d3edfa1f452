"""A sweep's images as MLflow data sets: their names and sizes, and never their content."""

import json

from mlflow.entities import Dataset, DatasetInput, InputTag

from orchestrator.state.summary import About

_LONGEST_NAME = 400


def dataset_inputs(about: About, tested: bool) -> list[DatasetInput]:
    """The images that a search sees, and for a run that has a test score the test images."""
    data, images = about.data, about.images
    inputs = [_input(about, data.name, data.fingerprint, images.train, "training")]
    if tested and images.test:
        name = f"{data.name} (test)"
        inputs.append(_input(about, name, data.test_fingerprint, images.test, "test"))
    return inputs


def _input(about: About, name: str, digest: str, images: int, context: str) -> DatasetInput:
    spec = about.study.data
    dataset = Dataset(
        name=name[-_LONGEST_NAME:],
        digest=digest,
        source_type="local",
        source=json.dumps({"uri": spec.path or spec.name}),
        profile=json.dumps({"num_rows": images, "classes": len(about.classes)}),
    )
    return DatasetInput(dataset, [InputTag("mlflow.data.context", context)])
