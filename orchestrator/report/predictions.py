"""A model's answers on some images, and what is counted from them."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from orchestrator.report.stats import threshold
from orchestrator.report.stats.groups import count_groups
from orchestrator.scores.sample_size import Sample
from trainables import metrics

_CALIBRATION_BINS = 10


class Counts(NamedTuple):
    """Of each class against the rest."""

    found: np.ndarray
    missed: np.ndarray
    false_alarms: np.ndarray
    rejected: np.ndarray

    @property
    def present(self) -> np.ndarray:
        return self.found + self.missed

    @property
    def precision(self) -> np.ndarray:
        return ratio(self.found, self.found + self.false_alarms, 0)

    @property
    def recall(self) -> np.ndarray:
        return ratio(self.found, self.present, 0)

    @property
    def f1(self) -> np.ndarray:
        return ratio(2 * self.found, self.present + self.found + self.false_alarms, 0)

    @property
    def accuracy(self) -> np.ndarray:
        return ratio(self.found + self.rejected, self.present + self.false_alarms + self.rejected)


class Reliability(NamedTuple):
    """Of each bin of stated probability that holds any answers."""

    stated: np.ndarray
    observed: np.ndarray
    counts: np.ndarray

    @property
    def error(self) -> float:
        """The expected calibration error."""
        return float(np.average(np.abs(self.stated - self.observed), weights=self.counts))


@dataclass(frozen=True, eq=False)
class Predictions:
    rows: np.ndarray  # in the evidence
    labels: np.ndarray  # (N,), or (N, K) of 1, 0 and -1 for unknown
    probabilities: np.ndarray
    groups: np.ndarray  # (N,), as in the evidence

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
    def claimed(self) -> np.ndarray:
        """(N, K): the classes that the model answers with."""
        return metrics.claims_of(self.probabilities, self.multilabel)

    @cached_property
    def confidence(self) -> np.ndarray:
        return metrics.confidence_of(self.probabilities, self.multilabel)

    @cached_property
    def wrong(self) -> np.ndarray:
        return metrics.mistaken(self.labels, self.probabilities)

    @cached_property
    def outcomes(self) -> Counts:
        """(N, K) each: which images are counted where."""
        present, absent, claimed = self.truth == 1, self.truth == 0, self.claimed
        return Counts(present & claimed, present & ~claimed, absent & claimed, absent & ~claimed)

    @cached_property
    def counts(self) -> Counts:
        return Counts(*(outcome.sum(0) for outcome in self.outcomes))

    @property
    def class_accuracy(self) -> np.ndarray:
        """The right share of a class's images; with several labels, of its yes-or-no answers."""
        counts = self.counts
        return counts.accuracy if self.multilabel else ratio(counts.found, counts.present)

    @cached_property
    def class_auc(self) -> np.ndarray:
        return np.array([np.trapezoid(*curve[::-1]) if curve else np.nan for curve in self.rocs])

    @cached_property
    def rocs(self) -> list[tuple[np.ndarray, np.ndarray] | None]:
        """Each class's false and true positive rates; None unless it is both present and absent."""
        from sklearn.metrics import roc_curve

        curves: list[tuple[np.ndarray, np.ndarray] | None] = []
        for truth, chance in zip(self.truth.T, self.probabilities.T, strict=True):
            known, defined = truth >= 0, (truth == 0).any() and (truth == 1).any()
            curves.append(roc_curve(truth[known], chance[known])[:2] if defined else None)
        return curves

    @cached_property
    def confusions(self) -> np.ndarray:
        """(K, K): images in which the row's class was missed and the column's wrongly claimed."""
        missed, false_alarms = self.outcomes.missed, self.outcomes.false_alarms
        return (missed.T.astype(np.float32) @ false_alarms.astype(np.float32)).astype(int)

    @property
    def confusion_matrix(self) -> np.ndarray:
        return self.confusions + np.diag(self.counts.found)

    @cached_property
    def reliability(self) -> Reliability:
        """Of the top class; with several labels, of every class's probability."""
        stated, happened = self.confidence, ~self.wrong
        if self.multilabel:
            known = self.truth >= 0
            stated, happened = self.probabilities[known], self.truth[known] == 1
        bins = np.searchsorted(np.linspace(0, 1, _CALIBRATION_BINS + 1)[1:-1], stated)
        counts = np.bincount(bins)
        means = (ratio(np.bincount(bins, each), counts)[counts > 0] for each in (stated, happened))
        return Reliability(next(means), next(means), counts[counts > 0])

    def at_threshold(self, value: float) -> tuple[float, float]:
        return threshold.coverage_and_leakage(self.labels, self.probabilities, value)

    def sample(self, metric: str) -> Sample:
        return Sample(metric, self.multilabel, self.truth, self.claimed, self.groups)

    def only(self, kept: np.ndarray) -> "Predictions":
        """`kept` marks the images to keep."""
        arrays = (self.rows, self.labels, self.probabilities, self.groups)
        return Predictions(*(array[kept] for array in arrays))


def ratio(part: np.ndarray, whole: np.ndarray, otherwise: float = np.nan) -> np.ndarray:
    return np.divide(part, whole, out=np.full(np.shape(whole), float(otherwise)), where=whole > 0)
