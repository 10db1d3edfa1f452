"""The files that are kept of a winner: its model, and its evidence with pictures."""

import tempfile
from pathlib import Path

from trainables.finalize.pictures import gather_pictures
from trainables.inference.latency import model_latency
from trainables.inference.predictor import Card, Predictor
from trainables.jobs import ArtifactsJob, ArtifactsResult
from trainables.learner import Learner
from trainables.models.classifier import Classifier
from trainables.user_code import copy_code


def make_artifacts(job: ArtifactsJob, learner: Learner) -> ArtifactsResult:
    dataset, model = learner.dataset, learner.classifier()
    options, classes = job.final.model.model_dump(mode="json"), list(dataset.classes)
    card = Card(
        options,
        dataset.shape,
        learner.views,
        classes,
        job.calibration,
        dataset.white,
        dataset.resize,
    )
    with tempfile.TemporaryDirectory() as scratch:
        model_folder, evidence_folder = Path(scratch, "model"), Path(scratch, "evidence")
        model_folder.mkdir()
        evidence_folder.mkdir()
        Predictor(model, card).save(model_folder, learner.assets)
        job.evidence.save(evidence_folder)
        for key in job.final.recipe.functions:  # for studies that take their values `from` it
            copy_code(learner.assets[key], evidence_folder / "code" / key)
        gather_pictures(model, dataset, job.evidence).save(evidence_folder)
        files = {
            file.relative_to(scratch).as_posix(): file.read_bytes()
            for file in Path(scratch).rglob("*")
            if file.is_file()
        }
    latency = model_latency(model, dataset.images[job.evidence.train_rows[:1]])
    members = [each for each in model.network.modules() if isinstance(each, Classifier)] or [model]
    return ArtifactsResult(
        files=files,
        latency_ms=latency.typical,
        latency_range_ms=(latency.fastest, latency.slow),
        input_sizes=[each.preprocessing.size or dataset.shape.size for each in members],
        device=learner.device.name,
    )
