"""Effective sample sizes, which give a lower bound on the variance of a score.

`truth` is (N, K) of 1, 0 and -1 for unknown, and `predicted` (N, K) flags the predicted classes.
`groups` numbers each image's group; an image in none has a number of its own.
"""

from dataclasses import dataclass

import numpy as np

from trainables.metrics import MEANS_OVER_IMAGES


def count_groups(groups: np.ndarray) -> int:
    return len(np.unique(groups))


def fewest_groups_per_class(truth: np.ndarray, groups: np.ndarray) -> int:
    """The number of groups that show the rarest of the classes in (N, K) `truth`."""
    return min((count_groups(groups[has]) for has in (truth == 1).T if has.any()), default=0)


def effective_size(groups: np.ndarray) -> float:
    """Kish's effective number of images, if each group is all right or all wrong."""
    sizes = np.unique(groups, return_counts=True)[1]
    return float(len(groups) ** 2 / np.square(sizes).sum()) if len(groups) else 0.0


@dataclass(frozen=True, eq=False)
class Sample:
    """The images behind one score."""

    metric: str
    multilabel: bool
    truth: np.ndarray
    predicted: np.ndarray
    groups: np.ndarray

    @property
    def by_class(self) -> bool:
        """Whether the score is a mean over classes, in which a rare one weighs as much as any."""
        return self.multilabel or self.metric not in MEANS_OVER_IMAGES

    def class_sizes(self, grouped: bool = False) -> np.ndarray:
        """The images behind each term of the mean; 0 for a class that has none."""
        if not self.by_class:
            return np.array([self._count(np.ones(len(self.groups), bool), grouped)])
        return np.array([self._class_size(i, grouped) for i in range(self.truth.shape[1])])

    def size(self, grouped: bool = False) -> float:
        """The size of a binomial sample with the same variance, if classes err independently."""
        sizes = self.class_sizes(grouped)
        sizes = sizes[sizes > 0]
        return float(len(sizes) ** 2 / (1 / sizes).sum()) if len(sizes) else 1.0

    @property
    def conservative_size(self) -> float:
        """The size if errors are fully correlated within a group, and across an image's classes."""
        return min(self.size(grouped=True), effective_size(self.groups))

    def _class_size(self, number: int, grouped: bool) -> float:
        truth = self.truth[:, number]
        if self.metric in MEANS_OVER_IMAGES:
            return self._count(truth >= 0, grouped)
        positives = self._count(truth == 1, grouped)
        if self.metric == "precision":
            predicted = self._count(self.predicted[:, number] & (truth >= 0), grouped)
            return max(predicted, 1) if predicted or positives else 0
        if self.metric == "auc" or (self.metric == "balanced_accuracy" and self.multilabel):
            negatives = self._count(truth == 0, grouped)
            # With one label an image, the last class's score follows from the others'.
            distinct = 1 if self.multilabel else 1 - 1 / self.truth.shape[1]
            return distinct * 4 * positives * negatives / max(positives + negatives, 1)
        return positives

    def _count(self, chosen: np.ndarray, grouped: bool) -> float:
        return effective_size(self.groups[chosen]) if grouped else float(chosen.sum())
