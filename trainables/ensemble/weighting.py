"""Choosing an ensemble's members and weights from out-of-fold logits."""

from dataclasses import dataclass

import numpy as np

from trainables import metrics
from trainables.data.groups import random_parts

VALIDATION_FILE = "logits.npy"  # (all images, K), with `Weighting.cross_fitted` in its rows
_LEAST_SHARE = 0.1  # of the weight; a smaller member is not worth its latency
_PARTS = 5
_MOST_LOGITS = 200_000  # of one member, which decide a few weights well enough


@dataclass(frozen=True)
class Weighting:
    logits: np.ndarray  # (N, K, members)
    labels: np.ndarray
    balanced: bool  # whether every class counts equally in the loss
    # (members, limits): each one's size or latency, as a share of the limit on their sum.
    costs: np.ndarray

    def weights(self, rows: np.ndarray) -> np.ndarray:
        """One for each member, 0 for those left out: of least loss on these rows."""
        rows = np.random.default_rng(0).permutation(rows)[: _MOST_LOGITS // self.logits.shape[1]]
        # On one scale, so that a weight says how much a member contributes.
        spreads = _centred(self.logits[rows], self.labels).std((0, 1)).clip(1e-9)
        kept = np.flatnonzero((self.costs <= 1).all(1))
        weights = np.zeros(len(spreads))
        while len(kept):
            fitted = self._fit(self.logits[rows][:, :, kept] / spreads[kept], self.labels[rows])
            shares, over = fitted / fitted.sum(), self.costs[kept].sum(0) > 1
            if shares.min() >= _LEAST_SHARE and not over.any():
                weights[kept] = fitted / spreads[kept]
                break
            worth = shares / self.costs[kept][:, over].sum(1) if over.any() else shares
            kept = np.delete(kept, worth.argmin())
        return weights

    def cross_fitted(self, groups: np.ndarray) -> np.ndarray:
        """The ensemble's logits (N, K), each from a choice of weights that left out its group.

        A score of these is not flattered by that choice.
        """
        parts, logits = random_parts(groups, _PARTS), np.zeros(self.logits.shape[:2], np.float32)
        for part in np.unique(parts) if parts.any() else ():  # one group leaves no others
            logits[parts == part] = self.logits[parts == part] @ self.weights(
                np.flatnonzero(parts != part)
            )
        return logits

    def loss(self, logits: np.ndarray) -> float:
        """Of any (N, K) logits, at their best scale."""
        scaled = logits[:, :, None] / logits.std().clip(1e-9)
        return self._loss(self._fit(scaled, self.labels), scaled, self.labels)[0]

    def _fit(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        from scipy.optimize import minimize

        count = logits.shape[2]
        start, bounds = np.full(count, 1 / count), [(1e-6, None)] * count
        return minimize(self._loss, start, (logits, labels), jac=True, bounds=bounds).x

    def _loss(
        self, weights: np.ndarray, logits: np.ndarray, labels: np.ndarray
    ) -> tuple[float, np.ndarray]:
        """The cross-entropy and its gradient. Smoothed targets keep the weights finite."""
        from scipy.special import logsumexp

        multilabel, summed = labels.ndim == 2, logits @ weights
        truth = metrics.truth_of(labels, logits.shape[1])
        smoothing = 2 / (len(labels) + 2)
        targets = (1 - smoothing) * (truth == 1) + smoothing / (2 if multilabel else truth.shape[1])
        if multilabel:
            counts = np.where(truth == 1, (truth == 1).sum(0), (truth == 0).sum(0))
            terms = np.logaddexp(0, summed) - targets * summed
        else:
            counts = np.bincount(labels)[labels, None]
            terms = targets * (logsumexp(summed, 1, keepdims=True) - summed)
        emphasis = (truth >= 0) / (counts.clip(1) if self.balanced else 1)
        emphasis = emphasis / emphasis.mean(1).sum()
        errors = emphasis * (metrics.probabilities_of(summed, multilabel) - targets)
        return float((emphasis * terms).sum()), np.einsum("nk,nkm->m", errors, logits)


def _centred(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """With one label an image, adding a number to all of its logits changes nothing."""
    return logits if labels.ndim == 2 else logits - logits.mean(1, keepdims=True)
