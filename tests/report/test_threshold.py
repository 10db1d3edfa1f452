import numpy as np
import pytest
from statsmodels.stats.proportion import proportion_confint

from orchestrator.report.stats import threshold
from orchestrator.report.stats.threshold import coverage_and_leakage, images_needed
from trainables.errors import InputError


def choose_threshold(labels, chances, limit, group_size=1):
    return threshold.choose_threshold(labels, chances, np.arange(len(labels)) // group_size, limit)


def calibrated(random, images):
    """Confidence is uniform from 0.5 to 1, so the true leakage above t is (1 − t) / 2."""
    confidence = random.uniform(0.5, 1, images)
    return (random.random(images) > confidence).astype(int), np.c_[confidence, 1 - confidence]


def test_the_true_leakage_rarely_exceeds_the_limit_and_the_threshold_is_useful():
    random = np.random.default_rng(0)
    chosen = [choose_threshold(*calibrated(random, 2000), 0.1) for _ in range(400)]
    leakage = (1 - np.array(chosen, float)) / 2
    assert np.mean(leakage > 0.1) <= 0.05
    assert np.nanmedian(leakage) > 0.05


def test_the_threshold_passes_a_clopper_pearson_bound_at_the_divided_risk():
    labels, chances = calibrated(np.random.default_rng(0), 5000)
    decided = chances[:, 0] >= choose_threshold(labels, chances, 0.1)
    _, upper = proportion_confint(labels[decided].sum(), decided.sum(), 2 * 0.05 / 20, "beta")
    assert 0.085 < upper <= 0.1


def test_too_little_data_certifies_nothing():
    labels, chances = np.zeros(299, int), calibrated(np.random.default_rng(0), 299)[1]
    assert images_needed(0.01) == 299
    assert choose_threshold(labels, chances, 0.01) == chances[:, 0].min()
    assert choose_threshold(labels[1:], chances[1:], 0.01) is None
    assert choose_threshold(labels[:0], chances[:0], 0.01) is None


def test_an_image_at_the_threshold_is_decided():
    labels, chances = np.array([0, 1, 1, 0]), np.array([[0.9, 0.1], [0.75, 0.25]] * 2)
    assert coverage_and_leakage(labels[:3], chances[:3], 0.75) == (1, 2 / 3)
    assert coverage_and_leakage(labels, chances, 0.8) == (0.5, 0.5)
    assert coverage_and_leakage(labels, chances, 0.95) == (0, 0)


def test_with_several_labels_the_least_certain_class_counts_and_unknown_ones_are_never_wrong():
    labels = np.array([[1, 0], [1, -1], [1, 1], [0, 0]])
    chances = np.array([[0.9, 0.1], [0.9, 0.95], [0.99, 0.05], [0.99, 0.4]])
    assert coverage_and_leakage(labels, chances, 0.85) == (3 / 4, 1 / 3)


@pytest.mark.parametrize("limit", [0, 1, 5, -0.1, float("nan")])
def test_the_limit_is_a_share(limit):
    with pytest.raises(InputError, match="between 0 and 1"):
        choose_threshold(np.zeros(1, int), np.ones((1, 2)), limit)


def test_copies_of_an_image_certify_no_more_than_it_does():
    labels, chances = calibrated(np.random.default_rng(0), 2000)
    copies = labels.repeat(10), chances.repeat(10, 0)
    alone = choose_threshold(labels, chances, 0.1)
    assert choose_threshold(*copies, 0.1, group_size=10) == pytest.approx(alone, abs=0.005)
    assert choose_threshold(*copies, 0.1) < alone - 0.01
