"""How many independent images a score rests on, which sets the least noise that it can have.

`truth` is (N, K) of 1, 0 and -1 for unknown, and `claimed` (N, K) holds the model's answers.
`groups` numbers each image's group; an image in none has a number of its own.
"""

from dataclasses import dataclass

import numpy as np

from trainables.metrics import MEANS_OVER_IMAGES


def least_worth(groups: np.ndarray) -> float:
    """How many independent images these are worth if each group is all right or all wrong."""
    sizes = np.unique(groups, return_counts=True)[1]
    return float(len(groups) ** 2 / np.square(sizes).sum()) if len(groups) else 0.0


@dataclass(frozen=True, eq=False)
class Sample:
    """The images behind one score."""

    metric: str
    multilabel: bool
    truth: np.ndarray
    claimed: np.ndarray
    groups: np.ndarray

    @property
    def by_class(self) -> bool:
        """Whether the score is a mean over classes, in which a rare one weighs as much as any."""
        return self.multilabel or self.metric not in MEANS_OVER_IMAGES

    def class_sizes(self, grouped: bool = False) -> np.ndarray:
        """The images behind each term of the mean; 0 for a class that has none."""
        if not self.by_class:
            return np.array([self._count(np.ones(len(self.groups), bool), grouped)])
        return np.array([self._class_size(at, grouped) for at in range(self.truth.shape[1])])

    def size(self, grouped: bool = False) -> float:
        """A plain share of so many images is as noisy, if the classes err independently."""
        sizes = self.class_sizes(grouped)
        sizes = sizes[sizes > 0]
        return float(len(sizes) ** 2 / (1 / sizes).sum()) if len(sizes) else 1.0

    @property
    def cautious_size(self) -> float:
        """The size if a group may be wrong as a whole, and an image in all its classes at once."""
        return min(self.size(grouped=True), least_worth(self.groups))

    def _class_size(self, number: int, grouped: bool) -> float:
        truth = self.truth[:, number]
        if self.metric in MEANS_OVER_IMAGES:
            return self._count(truth >= 0, grouped)
        present = self._count(truth == 1, grouped)
        if self.metric == "precision":
            claims = self._count(self.claimed[:, number] & (truth >= 0), grouped)
            return max(claims, 1) if claims or present else 0
        if self.metric == "auc" or (self.metric == "balanced_accuracy" and self.multilabel):
            absent = self._count(truth == 0, grouped)
            # With one label an image, the last class's score follows from the others'.
            distinct = 1 if self.multilabel else 1 - 1 / self.truth.shape[1]
            return distinct * 4 * present * absent / max(present + absent, 1)
        return present

    def _count(self, chosen: np.ndarray, grouped: bool) -> float:
        return least_worth(self.groups[chosen]) if grouped else float(chosen.sum())
