"""Heads that choose their own penalty: logistic regression and kernel ridge regression.

Each is fitted for a whole path of penalties at once. Training images that are held out for the
purpose choose among those, so a fold's validation images have no say.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from trainables import metrics
from trainables.data.groups import random_parts
from trainables.features.network import (
    MOST_CENTRES,
    FittedHead,
    KernelHead,
    LinearHead,
    gaussian_kernel,
)
from trainables.inference.calibration import calibrate
from trainables.models.catalogue import FeatureOptions

_PARTS = 5
_ENOUGH_HELD_OUT = 300  # images; with fewer in one part, further parts are held out in turn
_ITERATIONS = 100


class _Path(Protocol):
    penalties: tuple[float, ...]  # strongest first

    def held_out_scores(self, train: np.ndarray, held_out: np.ndarray) -> Tensor:
        """(penalties, len(held_out), K), after fitting on the rows `train`."""

    def head(self, penalty: float, scale: Tensor, shift: Tensor) -> FittedHead:
        """Fitted on all rows. Its logits are its scores × `scale` + `shift`."""


def fit_along_path(
    options: FeatureOptions,
    features: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray,
    classes: int,
    heartbeat: Callable[[float], None],
) -> FittedHead:
    kind = KernelPath if options.classifier == "kernel" else LogisticPath
    path = kind(torch.from_numpy(features), labels, classes, lambda: heartbeat(0))
    penalty, scale = _choose(path, labels, groups)
    shift = -_log_priors(labels, classes) * (options.class_weights == "balanced")
    return path.head(penalty, torch.tensor(scale), torch.tensor(shift, dtype=torch.float32))


def _choose(path: _Path, labels: np.ndarray, groups: np.ndarray) -> tuple[float, list[float]]:
    """The penalty with the least held-out loss, and the scale that makes logits of its scores."""
    splits = list(_inner_splits(groups))
    if not splits:  # all images are of one group
        return path.penalties[len(path.penalties) // 2], [1.0]
    scores = torch.cat([path.held_out_scores(*split) for split in splits], 1).numpy()
    truth = labels[np.concatenate([held_out for _, held_out in splits])]
    calibrations = [calibrate(each, truth) for each in scores]
    losses = [metrics.score("loss", truth, c(s)) for c, s in zip(calibrations, scores, strict=True)]
    best = int(np.argmin(losses))
    return path.penalties[best], calibrations[best].scale


def _inner_splits(groups: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    parts = random_parts(groups, _PARTS)
    for part in np.unique(parts) if parts.any() else ():
        if (parts < part).sum() < _ENOUGH_HELD_OUT:
            yield np.flatnonzero(parts != part), np.flatnonzero(parts == part)


def _log_priors(labels: np.ndarray, classes: int) -> np.ndarray:
    """What the classes' frequencies add to the logits. Without it, all classes count equally."""
    truth = metrics.truth_of(labels, classes)
    present, absent = ((truth == value).sum(0).clip(1) for value in (1, 0))
    return np.log(present / (absent if labels.ndim == 2 else present.mean()))


def _standardised(features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """(features - mean) / spread, whose rows have a mean square of 1; and the mean and spread."""
    deviations, mean = torch.std_mean(features, 0, correction=0)
    # A feature that is constant here may not be so on new images, where it must not dominate.
    least = 1e-3 * deviations.mean() + 1e-12
    spread = deviations.clamp(least) * features.shape[1] ** 0.5
    return (features - mean) / spread, mean, spread


class LogisticPath:
    """Minimises the summed cross-entropy plus penalty × |weights|² / 2."""

    penalties: tuple[float, ...] = (1.0, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001)

    def __init__(
        self, features: Tensor, labels: np.ndarray, classes: int, heartbeat: Callable[[], None]
    ) -> None:
        self.features, self.mean, self.spread = _standardised(features)
        # The weights lie in the space that the images span, which is the smaller with few images.
        self.basis: Tensor | None = None
        if len(features) < features.shape[1]:
            self.basis, coordinates = torch.linalg.qr(self.features.T)
            self.features = coordinates.T.contiguous()
        self.truth = torch.from_numpy(metrics.truth_of(labels, classes))
        self.multilabel, self.heartbeat = labels.ndim == 2, heartbeat

    def held_out_scores(self, train: np.ndarray, held_out: np.ndarray) -> Tensor:
        weights, offsets = self._fit(self.features[train], self.truth[train], self.penalties)
        return _linear(self.features[held_out], weights, offsets).transpose(0, 1)

    def head(self, penalty: float, scale: Tensor, shift: Tensor) -> FittedHead:
        weights, offsets = self._fit(self.features, self.truth, [penalty])
        weights = weights[:, 0] if self.basis is None else self.basis @ weights[:, 0]
        weights = weights * scale / self.spread[:, None]
        return LinearHead(mean=self.mean, weights=weights, offsets=offsets[0] * scale + shift)

    def _fit(self, features: Tensor, truth: Tensor, penalties: Sequence[float]) -> list[Tensor]:
        """Weights (features, penalties, K) and offsets (penalties, K).

        The losses of all penalties are minimised as one sum, so a step reads the features once.
        """
        shape = len(penalties), truth.shape[1]
        weights = torch.zeros(features.shape[1], *shape, requires_grad=True)
        offsets = torch.zeros(shape, requires_grad=True)
        strengths = torch.tensor(penalties)[:, None]
        present, known = (truth == 1)[:, None], (truth >= 0)[:, None]
        optimizer = torch.optim.LBFGS(
            [weights, offsets], max_iter=_ITERATIONS, history_size=10, line_search_fn="strong_wolfe"
        )

        def loss() -> Tensor:
            self.heartbeat()
            optimizer.zero_grad()
            logits = _linear(features, weights, offsets)
            if self.multilabel:
                errors = known * (functional.softplus(logits) - present * logits)
            else:
                errors = present * -logits.log_softmax(2)
            total = errors.sum() + (strengths * weights.square()).sum() / 2
            total.backward()
            return total

        optimizer.step(loss)
        return [weights.detach(), offsets.detach()]


def _linear(features: Tensor, weights: Tensor, offsets: Tensor) -> Tensor:
    return (features @ weights.flatten(1)).unflatten(1, offsets.shape) + offsets


class KernelPath:
    """Ridge regression on labels of ±1, with a Gaussian kernel. All penalties share its matrix."""

    penalties: tuple[float, ...] = (1.0, 0.3, 0.1, 0.03, 0.01)

    def __init__(
        self, features: Tensor, labels: np.ndarray, classes: int, heartbeat: Callable[[], None]
    ) -> None:
        features, self.mean, self.spread = _standardised(features)
        truth = torch.from_numpy(metrics.truth_of(labels, classes))
        known = truth >= 0
        signs = (2.0 * truth - 1) * known
        self.offsets = signs.sum(0) / known.sum(0).clamp(1)
        self.targets = (signs - self.offsets) * known  # an unknown label counts as the average one
        self.rows = np.sort(np.random.default_rng(0).permutation(len(truth))[:MOST_CENTRES])
        self.centres, self.heartbeat = features[self.rows], heartbeat
        self.kernel = torch.empty(len(features), len(self.rows))
        for part, into in zip(features.split(1024), self.kernel.split(1024), strict=True):
            heartbeat()
            into.copy_(gaussian_kernel(part, self.centres))

    def held_out_scores(self, train: np.ndarray, held_out: np.ndarray) -> Tensor:
        centres = self._centres_in(train)
        return self.kernel[held_out][:, centres] @ self._fit(train, self.penalties) + self.offsets

    def head(self, penalty: float, scale: Tensor, shift: Tensor) -> FittedHead:
        return KernelHead(
            mean=self.mean,
            spread=self.spread,
            centres=self.centres,
            weights=self._fit(np.arange(len(self.targets)), [penalty])[0] * scale,
            offsets=self.offsets * scale + shift,
        )

    def _centres_in(self, train: np.ndarray) -> Tensor:
        return torch.from_numpy(np.isin(self.rows, train))

    def _fit(self, train: np.ndarray, penalties: Sequence[float]) -> Tensor:
        """Weights (penalties, centres among `train`, K)."""
        centres = self._centres_in(train)
        among_centres, targets = (
            self.kernel[self.rows[centres.numpy()]][:, centres],
            self.targets[train],
        )
        identity = torch.eye(len(among_centres))
        if centres.sum() == len(train):
            return self._solve(among_centres, identity, targets, penalties)
        # Nyström's method. Squaring the matrix loses digits, so it takes double precision.
        kernel = self.kernel[train][:, centres].double()
        norm = (among_centres + 1e-3 * identity).double()  # positive even if centres repeat
        return self._solve(kernel.T @ kernel, norm, kernel.T @ targets.double(), penalties).float()

    def _solve(
        self, matrix: Tensor, norm: Tensor, targets: Tensor, penalties: Sequence[float]
    ) -> Tensor:
        solutions = []
        for penalty in penalties:
            self.heartbeat()
            factor = torch.linalg.cholesky(torch.add(matrix, norm, alpha=penalty))
            solutions.append(torch.cholesky_solve(targets, factor))
        return torch.stack(solutions)
