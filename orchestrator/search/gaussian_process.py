"""Gaussian-process regression of noisy, standardised values on points in the unit cube.

Optuna's own needs torch, which the driver does not load, and scikit-learn's takes a second to
import and has no priors. With a few dozen noisy values, the priors do much of the work.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import linalg, optimize, special
from scipy.spatial.distance import cdist

# Log-normal priors, each as its median and the standard deviation of its logarithm.
_LENGTH_PRIOR = 0.35, 0.7  # of a length scale, as a share of the cube's diagonal
_NOISE_PRIOR = 0.2, 1.0  # of the noise's variance
_FIT_ITERATIONS = 8


@dataclass(frozen=True)
class GaussianProcess:
    """With a Matérn 5/2 kernel of variance 1, and an unknown constant mean."""

    points: np.ndarray  # (values, coordinates)
    values: np.ndarray
    lengths: np.ndarray  # a length scale for each coordinate
    noise: float

    @classmethod
    def fit(cls, points: np.ndarray, values: np.ndarray) -> "GaussianProcess":
        """With the most probable length scales and noise."""
        size = points.shape[1]
        centre = np.log([*[_LENGTH_PRIOR[0] * np.sqrt(size)] * size, _NOISE_PRIOR[0]])
        spread = np.array([*[_LENGTH_PRIOR[1]] * size, _NOISE_PRIOR[1]])

        def with_(offsets: np.ndarray) -> "GaussianProcess":
            *lengths, noise = np.exp(centre + spread * offsets)
            return cls(points, values, np.array(lengths), noise)

        def cost(offsets: np.ndarray) -> tuple[float, np.ndarray]:
            misfit, gradient = with_(offsets).misfit()
            return misfit + offsets @ offsets / 2, spread * gradient + offsets

        start, bounds = np.zeros(size + 1), [(-5, 5)] * (size + 1)
        options = {"maxiter": _FIT_ITERATIONS}
        return with_(optimize.minimize(cost, start, jac=True, bounds=bounds, options=options).x)

    def predict(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the standard deviation of the value at each point, without its noise."""
        cross = _kernel(cdist(points / self.lengths, self.points / self.lengths))
        variance = _kernel(np.zeros(1)) - (cross @ self._inverse * cross).sum(1)
        return cross @ self._weights, np.sqrt(variance.clip(1e-12))

    def leave_one_out(self) -> np.ndarray:
        """Each value as the others predict it."""
        return self.values - self._weights / self._inverse.diagonal()

    def expecting(self, points: np.ndarray) -> Self:
        """As if these points had the values predicted for them, so that they hold less promise."""
        values = np.concatenate([self.values, self.predict(points)[0]])
        return type(self)(np.concatenate([self.points, points]), values, self.lengths, self.noise)

    def expected_improvement(self, points: np.ndarray) -> np.ndarray:
        """Over the best fitted value. The best observed one is too high by its luck."""
        mean, deviation = self.predict(points)
        z = (mean - (self.values - self.noise * self._weights).max()) / deviation
        return deviation * (z * special.ndtr(z) + np.exp(-z * z / 2) / np.sqrt(2 * np.pi))

    def misfit(self) -> tuple[float, np.ndarray]:
        """The negative log likelihood, and its gradient by the logs of the lengths and noise."""
        slopes = self._inverse - np.outer(self._weights, self._weights)
        scaled, radius = self.points / self.lengths, np.sqrt(5) * self._distances
        pulls = slopes * (1 + radius) * np.exp(-radius) * 5 / 3
        by_length = pulls.sum(1) @ scaled**2 - (pulls @ scaled * scaled).sum(0)
        misfit = self.values @ self._weights / 2 + np.log(self._factor.diagonal()).sum()
        return misfit, np.append(by_length, self.noise * slopes.trace() / 2)

    @cached_property
    def _distances(self) -> np.ndarray:
        return cdist(self.points / self.lengths, self.points / self.lengths)

    @cached_property
    def _factor(self) -> np.ndarray:
        return linalg.cholesky(_kernel(self._distances) + self.noise * np.eye(len(self.values)))

    @cached_property
    def _inverse(self) -> np.ndarray:
        return linalg.cho_solve((self._factor, False), np.eye(len(self.values)))

    @cached_property
    def _weights(self) -> np.ndarray:
        return self._inverse @ self.values


def _kernel(distances: np.ndarray) -> np.ndarray:
    radius = np.sqrt(5) * distances
    return 1 + (1 + radius + radius**2 / 3) * np.exp(-radius)
