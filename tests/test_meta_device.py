"""What would go wrong only on a GPU: tensors left on the host, and steps that wait for values."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.meta_device import pretend_gpu
from tests.studies import invent_weights, write_model
from tests.test_training import EVERY_AUGMENTATION, RECIPES, trial
from trainables.data.dataset import open_dataset
from trainables.data.loading import load_dataset
from trainables.data.spec import DataSpec
from trainables.data.splits import make_split
from trainables.devices.reference import reference_trial
from trainables.features.learner import _backbone
from trainables.jobs import (
    ArtifactsJob,
    ArtifactsResult,
    EvaluationJob,
    Failure,
    ProbeJob,
    ProbeResult,
    Recorder,
    TrainResult,
)
from trainables.models.catalogue import parse_options
from trainables.run_job import run_job


@pytest.fixture
def gpu(monkeypatch):
    with pretend_gpu(monkeypatch) as mode:
        yield mode
    _backbone.cache_clear()


def run(job):
    result = run_job(job, Recorder(), 1)
    assert not isinstance(result, Failure), result.traceback
    return result


def with_model(job, **options):
    model = parse_options(options)
    return replace(job, model=model, assets=model.fetch_assets())


def finalize(job):
    job = replace(job, checkpoint=run(replace(job, keep_weights=True)).checkpoint)
    dataset = open_dataset(job.images)
    split = make_split(dataset, DataSpec(name="digits", test=0.05))
    rows = split.validation(0)
    logits = np.random.default_rng(0).normal(size=(len(rows), len(dataset.classes)))
    tested = run(EvaluationJob(job, split.fold_ids, rows, logits))
    return run(ArtifactsJob(job, tested.evidence, tested.calibration))


@pytest.mark.parametrize("recipe", RECIPES, ids=str)
def test_every_recipe_trains_across_a_pause_without_the_host(gpu, recipe):
    job = trial(64, **recipe | {"epochs": 2})
    paused = run(replace(job, epochs=1))
    assert paused.checkpoint is not None
    assert run(replace(job, checkpoint=paused.checkpoint)).epochs == 2
    assert len(gpu.steps) == 4 and gpu.steps[1] == gpu.steps[3]


def test_several_labels_an_image_train_without_the_host(gpu, workspace):
    random = np.random.default_rng(0)
    images = random.integers(0, 255, (40, 8, 8, 3), np.uint8)
    np.savez("several.npz", images=images, labels=random.integers(0, 2, (40, 3)))
    entry = load_dataset(DataSpec(path="several.npz")).entry
    job = trial(32, epochs=1, class_weights="balanced", padding="zeros", **EVERY_AUGMENTATION)
    assert run(replace(job, images=entry, validation=np.arange(32, 40))).done


def test_the_default_step_launches_under_220_operations(gpu):
    run(reference_trial(steps=2, epochs=1))
    casts = 32  # to and from bf16, which `meta` has no autocast for
    assert 100 < gpu.steps[1].total() + casts < 220


def test_the_probe_and_the_final_evaluation_keep_to_one_device(gpu):
    job = trial(64, epochs=1, tta=True)
    assert isinstance(run(ProbeJob((job,))), ProbeResult)
    assert isinstance(finalize(job), ArtifactsResult)


@pytest.mark.parametrize("classifier", ["svm", "knn", "logistic", "kernel"])
def test_frozen_features_keep_to_one_device(gpu, monkeypatch, tmp_path, classifier):
    monkeypatch.setenv("SWEEP_CACHE", str(tmp_path))  # these features are all ones
    options = {"backbone": invent_weights("timm/test_resnet"), "classifier": classifier}
    job = with_model(trial(64, epochs=1), name="features", **options)
    assert isinstance(run(job), TrainResult)
    assert isinstance(finalize(job), ArtifactsResult)


@pytest.mark.parametrize(
    ("mistake", "says"),
    [
        ("images.sum().item()", "reads the device"),
        ("images.cpu()", "reads the device"),
        ("images + torch.ones(8)", "uses a host tensor"),
    ],
)
def test_the_stand_in_notices_mistakes(gpu, workspace, mistake, says):
    assert says in run_job(with_model(trial(), name=write_model(mistake)), Recorder(), 1).reason


def test_the_stand_in_notices_mixed_devices(gpu):
    with pytest.raises(AssertionError, match="mixes devices"):
        torch.ones(2, device="meta")[None] @ torch.ones(2, 2)
