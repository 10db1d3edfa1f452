"""The Learner for an ensemble, whose members and weights the controller has chosen."""

import functools
import time

import numpy as np

from trainables.ensemble.network import Ensemble
from trainables.ensemble.weighting import VALIDATION_FILE
from trainables.features.learner import FeatureLearner
from trainables.inference.predictor import load_saved_weights
from trainables.jobs import Link, ProbeResult, TrainJob, TrainResult
from trainables.learner import Learner, learner_for
from trainables.models.catalogue import EnsembleOptions
from trainables.models.classifier import Classifier


class EnsembleLearner(Learner):
    def __init__(self, job: TrainJob, link: Link) -> None:
        super().__init__(job, link)
        assert isinstance(job.model, EnsembleOptions)
        self.options = job.model
        self.weights = [each.weight for each in job.model.members]

    @functools.cached_property
    def members(self) -> list[Learner]:
        learners = [learner_for(job, self.link) for job in self.job.members]
        for learner in learners:
            if "trained" in learner.assets:
                load_saved_weights(learner.classifier(), learner.assets["trained"])
            else:
                assert isinstance(learner, FeatureLearner)
                learner.fit_head()
        return learners

    def fit(self) -> TrainResult:
        parameters = sum(each.parameters for each in self.options.members)
        return self.fitted_in_one_go(time.perf_counter(), parameters)

    def validation_logits(self) -> np.ndarray:
        """From weights that were chosen without each image's label."""
        return np.load(self.assets["validation"] / VALIDATION_FILE)[self.job.validation]

    def logits(self, rows: np.ndarray) -> np.ndarray:
        each = np.stack([member.logits(rows) for member in self.members], 2)
        return each @ np.array(self.weights, np.float32)

    def recrops(self, rows: np.ndarray) -> np.ndarray:
        return np.logical_or.reduce([member.recrops(rows) for member in self.members])

    def classifier(self) -> Classifier:
        network = Ensemble([member.classifier() for member in self.members], self.weights)
        return Classifier(network, self.dataset.shape.channels).to(self.device.where).eval()

    def pace(self) -> ProbeResult:
        return ProbeResult(0.01, 0)
