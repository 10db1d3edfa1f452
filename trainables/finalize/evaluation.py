"""Calibrating the winner, and scoring it on the test images, which no search sees."""

import numpy as np

from trainables import metrics
from trainables.data.groups import groups_of, has_relatives, public_ids
from trainables.data.splits import Split
from trainables.errors import examples
from trainables.evidence import Evidence
from trainables.finalize.pictures import first_kernels
from trainables.inference.calibration import calibrate
from trainables.jobs import EvaluationJob, EvaluationResult, Notice
from trainables.learner import DivergedError, Learner


def evaluate_winner(job: EvaluationJob, learner: Learner) -> EvaluationResult:
    dataset, model = learner.dataset, learner.classifier()
    calibration = calibrate(job.validation_logits, dataset.labels[job.validation_rows])

    def predict(rows: np.ndarray, error: type[Exception]) -> np.ndarray:
        logits = learner.logits(rows) if len(rows) else np.empty((0, len(dataset.classes)))
        if not np.isfinite(logits).all():
            raise error("the final model's outputs are not finite")
        return calibration(logits).astype(np.float32)

    train = np.sort(np.random.default_rng(0).permutation(job.final.train)[: job.train_sample])
    # First, so that a model which has diverged gives way before the test set has any say.
    train_probabilities = predict(train, DivergedError)
    test = Split(job.fold_ids).test[:: job.final.stride]
    test_probabilities = predict(test, ValueError)
    kept = ~_recrops(job, learner, test)
    test = test[kept]
    evidence = Evidence(
        ids=np.array(public_ids(dataset)),
        digests=dataset.digests,
        labels=dataset.labels,
        fold_ids=job.fold_ids,
        groups=groups_of(dataset) if has_relatives(dataset) else np.arange(len(dataset.ids)),
        classes=np.array(dataset.classes),
        validation_rows=job.validation_rows,
        validation_probabilities=calibration(job.validation_logits).astype(np.float32),
        test_rows=test,
        test_probabilities=test_probabilities[kept],
        train_rows=train,
        train_probabilities=train_probabilities,
        kernels=first_kernels(model),
        named_groups=np.array(dataset.has_named_groups),
    )
    scores = None
    if len(test):
        scores = metrics.score_all(dataset.labels[test], evidence.test_probabilities)
    return EvaluationResult(scores, evidence, calibration)


def _recrops(job: EvaluationJob, learner: Learner, test: np.ndarray) -> np.ndarray:
    """Which test images to leave out as crops of training images. None of a standard set are."""
    if job.standard or not len(test):
        return np.zeros(len(test), bool)
    if (found := learner.recrops(test)).any():
        learner.link.send(
            Notice(
                f"{found.sum():,} test image(s) are other crops of training images, and are left "
                f"out of the test score: {examples(learner.dataset.ids[test[found]].tolist())}"
            )
        )
    return found
