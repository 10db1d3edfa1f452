"""What a way of fitting a model must offer."""

from abc import ABC, abstractmethod

import numpy as np

from trainables import cache, metrics
from trainables.data.dataset import open_dataset
from trainables.jobs import Link, ProbeResult, TrainJob, TrainResult
from trainables.models.classifier import Classifier, Views
from trainables.training.device import pick_device


class DivergedError(Exception):
    pass


class Learner(ABC):
    """Given the checkpoint of a finished trial, it is fitted from the start."""

    def __init__(self, trial: TrainJob, link: Link) -> None:
        self.trial, self.link = trial, link
        self.dataset = open_dataset(trial.images)
        self.assets = {role: cache.path(entry) for role, entry in trial.assets.items()}
        self.device = pick_device()

    @abstractmethod
    def fit(self) -> TrainResult:
        """Train as far as the trial says, sending an Epoch after each."""

    @abstractmethod
    def logits(self, rows: np.ndarray) -> np.ndarray:
        """The fitted model's float32 logits for these images, as `classifier` would give them."""

    @abstractmethod
    def classifier(self) -> Classifier:
        """The fitted model, which `build_classifier` and its state dict can rebuild."""

    @abstractmethod
    def pace(self) -> ProbeResult:
        """What training costs, estimated from a moment's work."""

    def recrops(self, rows: np.ndarray) -> np.ndarray:
        """Which of these images it can tell to be other crops of those that the search saw."""
        return np.zeros(len(rows), bool)

    @property
    def views(self) -> Views:
        if not self.trial.recipe.tta:
            return "plain"
        return "mirrored" if self.trial.recipe.flip else "shifted"

    def validate(self, logits: np.ndarray) -> dict[str, float]:
        """Loss, accuracy and the search's metric, from the validation images' logits."""
        if not np.isfinite(logits).all():
            raise DivergedError("the model's outputs are no longer finite")
        labels = self.dataset.labels[self.trial.validation]
        chances = metrics.probabilities_of(logits, self.dataset.multilabel)
        names = dict.fromkeys(("loss", "accuracy", self.trial.metric))
        return {name: metrics.score(name, labels, chances) for name in names}
