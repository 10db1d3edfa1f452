"""Logging a winner as an MLflow model, and its evidence on its run."""

import json
import re
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

import numpy as np
from mlflow import MlflowClient, pyfunc
from mlflow.entities import LoggedModel, LoggedModelOutput, LoggedModelStatus, Metric, RunTag
from mlflow.models import Model, ModelSignature
from mlflow.types import Schema, TensorSpec

import trainables
from orchestrator.state.summary import Summary
from orchestrator.tracking import descriptions, records, store
from orchestrator.tracking.datasets import dataset_inputs
from orchestrator.tracking.runs import StoredRun, SweepRuns, description_tags
from trainables.evidence import Pictures

_REVISION = "sweep.revision"
_NEEDED = (
    *("torch", "torchvision", "timm", "safetensors", "numpy", "pillow"),
    *("pydantic", "filelock", "platformdirs", "psutil", "mlflow"),
)


def publish_winner(
    runs: SweepRuns, summary: Summary, files: Path, with_images: bool, now_ms: int
) -> LoggedModel | None:
    """None if its `files` are gone, as when an extension has just found another winner.

    The models of former winners stay, since someone may be serving them, but say what they are.
    """
    assert summary.best is not None
    client, run = runs.client, runs.stored[records.key_of(summary.best.number)]
    models = store.models(client, [runs.experiment], summary.id)
    revision = str(summary.best.revision)
    of_candidate = (each for each in models if each.source_run_id == run.id)
    model = next((each for each in of_candidate if each.tags.get(_REVISION, "0") == revision), None)
    if model is None or model.status != LoggedModelStatus.READY:
        if not files.exists():
            return None
        model = _upload(client, model or _create(runs, run, summary), files, with_images)
    if model.model_id not in run.models:
        client.log_batch(run.id, list(_model_metrics(model, summary, now_ms)))
        client.log_outputs(run.id, [LoggedModelOutput(model.model_id, step=0)])
        run.models.add(model.model_id)

    pages = descriptions.Pages(
        runs.experiment, runs.stored[records.SWEEP].id, run.id, model.model_id
    )
    for former in (each for each in models if each.model_id != model.model_id):
        _describe(runs, former, "former winner", descriptions.former_description(summary, pages))
    # Last, as a former model may be of the same run.
    _describe(runs, model, "winner", descriptions.model_description(summary, pages))
    return model


def _model_metrics(model: LoggedModel, summary: Summary, now_ms: int) -> Iterator[Metric]:
    """Each names the images that it was measured on."""
    training, *tested = (each.dataset for each in dataset_inputs(summary, tested=True))
    for name, value in records.winner_metrics(summary).items():
        images = tested[0] if name.startswith("test_") else training
        yield Metric(name, value, now_ms, 0, model.model_id, images.name, images.digest)


def _create(runs: SweepRuns, run: StoredRun, summary: Summary) -> LoggedModel:
    assert summary.best is not None
    # MLflow allows none of these characters in a model's name.
    name = re.sub(r"""[/:.%"']""", "-", f"{summary.name} #{summary.best.key}")
    params = records.candidate_params(summary, summary.best.params)
    tags = {store.SWEEP_ID: summary.id, "mlflow.user": summary.owner}
    tags[_REVISION] = str(summary.best.revision)
    return runs.client.create_logged_model(runs.experiment, name, run.id, tags, params)


def _upload(
    client: MlflowClient, model: LoggedModel, files: Path, with_images: bool
) -> LoggedModel:
    assert model.source_run_id is not None
    with tempfile.TemporaryDirectory() as scratch:
        private = None if with_images else shutil.ignore_patterns(Pictures.file)
        evidence = shutil.copytree(files / "evidence", Path(scratch, "evidence"), ignore=private)
        client.log_artifacts(model.source_run_id, str(evidence), "evidence")
        client.log_model_artifacts(model.model_id, str(_package(model, files, Path(scratch))))
    return client.finalize_logged_model(model.model_id, LoggedModelStatus.READY)


def _describe(runs: SweepRuns, model: LoggedModel, state: str, paragraphs: list[str]) -> None:
    """The model, and the run that it came from."""
    if not (tags := description_tags(paragraphs, model.tags)):
        return
    for run in runs.stored.values():
        if run.id == model.source_run_id and not run.deleted:
            own = description_tags(paragraphs, runs.refresh_tags(run))
            runs.client.log_batch(run.id, tags=[RunTag(*pair) for pair in own.items()])
    runs.client.set_logged_model_tags(model.model_id, tags | {store.STATE: state})


def _package(model: LoggedModel, files: Path, scratch: Path) -> Path:
    card = json.loads((files / "model" / "card.json").read_bytes())
    pixels = TensorSpec(np.dtype(np.uint8), (-1, -1, -1, card["shape"]["channels"]))
    probabilities = TensorSpec(np.dtype(np.float32), (-1, len(card["classes"])))
    # The model carries the code that rebuilds it, so it serves where sweep is not installed.
    code, ignored = scratch / "trainables", shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(trainables.__file__).parent, code, ignore=ignored)
    # MLflow warns that there is no input example, which would be one of the user's images.
    with warnings.catch_warnings(action="ignore"):
        pyfunc.save_model(
            scratch / "model",
            loader_module="trainables.serving",
            data_path=str(files / "model"),
            code_paths=[str(code)],
            mlflow_model=Model(run_id=model.source_run_id),
            signature=ModelSignature(Schema([pixels]), Schema([probabilities])),
            pip_requirements=[f"{name}=={version(name).partition('+')[0]}" for name in _NEEDED],
            metadata={"classes": card["classes"]},
        )
    return scratch / "model"
