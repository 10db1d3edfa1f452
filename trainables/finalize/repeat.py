"""Training a winner's final model with another seed, and scoring it on the same test images."""

import numpy as np

from trainables import metrics
from trainables.jobs import RepeatJob, RepeatResult
from trainables.learner import DivergedError, Learner


def repeat_winner(job: RepeatJob, learner: Learner) -> RepeatResult:
    learner.fit()
    if not np.isfinite(logits := learner.logits(job.test_rows)).all():
        raise DivergedError("the model's outputs are not finite")
    probabilities = job.calibration(logits).astype(np.float32)
    scores = metrics.score_all(learner.dataset.labels[job.test_rows], probabilities)
    return RepeatResult(scores, probabilities)
