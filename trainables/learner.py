"""The interface that network training and frozen features both implement."""

import time
from abc import ABC, abstractmethod
from pkgutil import resolve_name

import numpy as np

from trainables import cache, metrics
from trainables.data.dataset import open_dataset
from trainables.jobs import Epoch, Link, ProbeResult, RushedResult, TrainJob, TrainResult
from trainables.models.classifier import Classifier, Views
from trainables.training.device import pick_device


class DivergedError(Exception):
    pass


class Learner(ABC):
    """Fits one job's model. If the job has a finished trial's checkpoint, it needs no `fit`."""

    def __init__(self, job: TrainJob, link: Link) -> None:
        self.job, self.link = job, link
        self.dataset = open_dataset(job.images)
        self.assets = {role: cache.path(entry) for role, entry in job.assets.items()}
        self.device = pick_device()

    @abstractmethod
    def fit(self) -> TrainResult:
        """Train up to the job's `epochs`, sending an Epoch message after each."""

    @abstractmethod
    def logits(self, rows: np.ndarray) -> np.ndarray:
        """The fitted model's float32 logits for these images, as `classifier` would give them."""

    @abstractmethod
    def classifier(self) -> Classifier:
        """The fitted model, which `build_classifier` and its state dict can rebuild."""

    @abstractmethod
    def pace(self) -> ProbeResult:
        """Estimate the cost of training by timing a few steps."""

    def rush(self) -> RushedResult:
        """Train for as long as the job's `rush` allows. Only a model with epochs can."""
        raise NotImplementedError

    def recrops(self, rows: np.ndarray) -> np.ndarray:
        """(len(rows),) bool: which images are other crops of training or validation images.

        By default none is detected.
        """
        return np.zeros(len(rows), bool)

    @property
    def views(self) -> Views:
        return self.job.recipe.views

    def fitted_in_one_go(self, started: float, parameters: int) -> TrainResult:
        """For a model without epochs: validate it, and report the fit as its only epoch."""
        job = self.job
        logits = self.validation_logits() if len(job.validation) else None
        scores = {} if logits is None else self.validate(logits)
        named = {f"val_{name}": value for name, value in scores.items()}
        self.link.send(Epoch(1, time.perf_counter() - started, named))
        return TrainResult(
            epochs=1,
            score=scores.get(job.metric, np.nan),
            loss=scores.get("loss", np.nan),
            best_epoch=1,
            done=True,
            parameters=parameters,
            device=self.device.describe(),
            logits=logits,
        )

    def validation_logits(self) -> np.ndarray:
        return self.logits(self.job.validation)

    def validate(self, logits: np.ndarray) -> dict[str, float]:
        """Loss, accuracy and the search's metric, from the validation images' logits."""
        if not np.isfinite(logits).all():
            raise DivergedError("the model's outputs are no longer finite")
        labels = self.dataset.labels[self.job.validation]
        probabilities = metrics.probabilities_of(logits, self.dataset.multilabel)
        names = dict.fromkeys(("loss", "accuracy", self.job.metric))
        return {name: metrics.score(name, labels, probabilities) for name in names}


def learner_for(job: TrainJob, link: Link) -> Learner:
    return resolve_name(job.model.learner)(job, link)
