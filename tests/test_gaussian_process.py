"""The sampler's model, against scikit-learn's."""

import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

from orchestrator.search.gaussian_process import GaussianProcess

RANDOM = np.random.default_rng(0)
POINTS, OTHERS = RANDOM.random((30, 3)), RANDOM.random((5, 3))
VALUES = 1.5 * np.sin(6 * POINTS[:, 0]) + RANDOM.normal(0, 0.2, 30)
MODEL = GaussianProcess(POINTS, VALUES, np.array([0.3, 0.7, 1.1]), 0.1)


def reference(rows=slice(None)):
    kernel = kernels.ConstantKernel(1, "fixed") + kernels.Matern(MODEL.lengths, nu=2.5)
    regressor = GaussianProcessRegressor(kernel + kernels.WhiteKernel(MODEL.noise), optimizer=None)
    return regressor.fit(POINTS[rows], VALUES[rows])


def test_predictions():
    mean, deviation = reference().predict(OTHERS, return_std=True)
    assert MODEL.predict(OTHERS)[0] == pytest.approx(mean)
    assert MODEL.predict(OTHERS)[1] ** 2 + MODEL.noise == pytest.approx(deviation**2)


def test_the_likelihood_and_its_gradient():
    fitted = reference()
    likelihood, gradient = fitted.log_marginal_likelihood(fitted.kernel_.theta, eval_gradient=True)
    assert MODEL.misfit()[0] + 15 * np.log(2 * np.pi) == pytest.approx(-likelihood)
    assert MODEL.misfit()[1] == pytest.approx(-gradient)


def test_leaving_one_out():
    expected = reference(slice(1, None)).predict(POINTS[:1])[0]
    assert MODEL.leave_one_out()[0] == pytest.approx(expected)


def test_expected_improvement_is_the_mean_gain_over_the_best_fitted_value():
    draws = np.random.default_rng(0).normal(*MODEL.predict(OTHERS), (200_000, len(OTHERS)))
    gains = (draws - reference().predict(POINTS).max()).clip(0).mean(0)
    assert MODEL.expected_improvement(OTHERS) == pytest.approx(gains, abs=2e-3)


def test_a_fit_finds_the_coordinate_that_matters():
    first, *others = GaussianProcess.fit(POINTS, VALUES).lengths
    assert 3 * first < min(others)
