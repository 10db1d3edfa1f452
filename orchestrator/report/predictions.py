"""A model's predictions on some images, and what is counted from them.

scikit-learn is imported where it is used, so that processes that only draw figures do not load it.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from orchestrator.report.stats import threshold
from orchestrator.scores.sample_size import Sample, count_groups
from trainables import metrics
from trainables.metrics import Confusion

_CALIBRATION_BINS = 10


class Reliability(NamedTuple):
    """A calibration curve: one value for each bin of predicted probability that is not empty."""

    predicted: np.ndarray
    observed: np.ndarray
    counts: np.ndarray

    @property
    def error(self) -> float:
        """The expected calibration error."""
        return float(np.average(np.abs(self.predicted - self.observed), weights=self.counts))


@dataclass(frozen=True, eq=False)
class Predictions:
    rows: np.ndarray  # (N,) indices into the arrays of the winner's `Evidence`
    labels: np.ndarray  # (N,), or (N, K) of 1, 0 and -1 for unknown
    probabilities: np.ndarray
    groups: np.ndarray  # (N,) each image's group number

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def multilabel(self) -> bool:
        return self.labels.ndim == 2

    @cached_property
    def grouped(self) -> bool:
        return count_groups(self.groups) < len(self)

    @cached_property
    def truth(self) -> np.ndarray:
        """(N, K) of 1, 0 and -1, for either kind of labels."""
        return metrics.truth_of(self.labels, self.probabilities.shape[1])

    @cached_property
    def predicted(self) -> np.ndarray:
        """(N, K) flags: the predicted classes."""
        return metrics.predicted_classes(self.probabilities, self.multilabel)

    @cached_property
    def confidence(self) -> np.ndarray:
        return metrics.confidence_of(self.probabilities, self.multilabel)

    @cached_property
    def wrong(self) -> np.ndarray:
        return metrics.mistaken(self.labels, self.probabilities)

    @cached_property
    def outcomes(self) -> Confusion:
        """(N, K) flags: whether an image is a true or false positive or negative of a class."""
        return Confusion.per_image(self.truth, self.predicted)

    @cached_property
    def counts(self) -> Confusion:
        return self.outcomes.total()

    @property
    def class_accuracy(self) -> np.ndarray:
        """Each class's recall; with several labels, its binary accuracy."""
        metric = "accuracy" if self.multilabel else "balanced_accuracy"
        return self.counts.class_scores(metric, self.multilabel)

    @cached_property
    def class_auc(self) -> np.ndarray:
        return np.array([np.trapezoid(*curve[::-1]) if curve else np.nan for curve in self.rocs])

    @cached_property
    def rocs(self) -> list[tuple[np.ndarray, np.ndarray] | None]:
        """Each class's false and true positive rates; None unless it is both present and absent."""
        from sklearn.metrics import roc_curve

        curves: list[tuple[np.ndarray, np.ndarray] | None] = []
        for truth, probability in zip(self.truth.T, self.probabilities.T, strict=True):
            known, defined = truth >= 0, (truth == 0).any() and (truth == 1).any()
            curves.append(roc_curve(truth[known], probability[known])[:2] if defined else None)
        return curves

    @cached_property
    def confusions(self) -> np.ndarray:
        """(K, K): images that are false negatives of the row and false positives of the column."""
        fn, fp = self.outcomes.fn, self.outcomes.fp
        return (fn.T.astype(np.float32) @ fp.astype(np.float32)).astype(int)

    @property
    def confusion_matrix(self) -> np.ndarray:
        """For one label an image."""
        from sklearn.metrics import confusion_matrix

        classes = np.arange(self.probabilities.shape[1])
        return confusion_matrix(self.labels, self.probabilities.argmax(1), labels=classes)

    @cached_property
    def reliability(self) -> Reliability:
        """Of the top class; with several labels, of every class's probability."""
        from sklearn.calibration import calibration_curve

        probabilities, events = self.confidence, ~self.wrong
        if self.multilabel:
            known = self.truth >= 0
            probabilities, events = self.probabilities[known], self.truth[known] == 1
        observed, predicted = calibration_curve(
            events, probabilities.clip(0, 1), n_bins=_CALIBRATION_BINS
        )
        # scikit-learn does not return the bins' sizes.
        bins = np.linspace(0, 1, _CALIBRATION_BINS + 1)[1:-1].searchsorted(probabilities)
        return Reliability(predicted, observed, np.unique(bins, return_counts=True)[1])

    def at_threshold(self, value: float) -> tuple[float, float]:
        return threshold.coverage_and_leakage(self.labels, self.probabilities, value)

    def sample(self, metric: str) -> Sample:
        return Sample(metric, self.multilabel, self.truth, self.predicted, self.groups)

    def only(self, kept: np.ndarray) -> "Predictions":
        """The images that the boolean mask `kept` selects."""
        arrays = (self.rows, self.labels, self.probabilities, self.groups)
        return Predictions(*(array[kept] for array in arrays))
