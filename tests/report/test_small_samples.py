"""Few images, rare classes and perfect scores, where a sample shows less spread than there is."""

import numpy as np
import pytest

from orchestrator.report.stats.inference import Estimate, across_folds_p, paired_p
from orchestrator.report.stats.jackknife import class_scores
from tests.report.made import draw_probabilities, predictions_of
from tests.report.test_statistics import at_most_five_percent, estimate, sample_of
from trainables import metrics


def quick(metric, labels, probabilities):
    """Of two classes, without scikit-learn, which would be most of a simulation's time."""
    predictions = predictions_of(labels, probabilities)
    if metric == "auc":
        value = class_scores(metric, predictions).mean()
    elif metric == "loss":
        value = metrics.score(metric, labels, probabilities)
    else:
        value = getattr(predictions.counts, metric.replace("balanced_accuracy", "recall")).mean()
    return Estimate(metric, value, predictions)


@pytest.mark.parametrize("folds", [2, 3, 5, 10])
def test_a_gap_of_one_image_per_fold_proves_nothing(folds):
    sizes = np.array([40 + at % 2 for at in range(folds)])
    sample = sample_of("accuracy", np.arange(sizes.sum()) % 2)
    assert across_folds_p((sizes - 4) / sizes, (sizes - 5) / sizes, folds, sample) > 0.2


def fold_alarms(random, folds, images, one, other, runs):
    """Two models with these accuracies, which err on much the same images."""
    fold_ids = np.arange(images) % folds
    sample = sample_of("accuracy", np.arange(images) % 2)
    for _ in range(runs):
        ease = random.random(images)
        scores = []
        for accuracy in (one, other):
            right = np.where(random.random(images) < 0.7, ease, random.random(images)) < accuracy
            scores.append(np.bincount(fold_ids, right) / np.bincount(fold_ids))
        yield across_folds_p(*scores, folds, sample) < 0.05


@pytest.mark.parametrize(("folds", "images"), [(2, 21), (2, 61), (3, 31), (5, 52), (10, 103)])
@pytest.mark.parametrize("accuracy", [0.6, 0.95])
def test_equal_models_are_rarely_separable_on_small_unequal_folds(folds, images, accuracy):
    random = np.random.default_rng(0)
    assert np.mean([*fold_alarms(random, folds, images, accuracy, accuracy, 400)]) <= 0.05


@pytest.mark.parametrize(("images", "worse"), [(103, 0.55), (503, 0.78), (5003, 0.87)])
def test_a_real_gap_is_found_on_unequal_folds(images, worse):
    assert np.mean([*fold_alarms(np.random.default_rng(0), 5, images, 0.9, worse, 100)]) > 0.8


def test_folds_count_a_rare_class_by_its_own_images():
    labels = (np.arange(2000) < 10).astype(int)
    one, other = [1.0] * 5, [0.9, 0.901, 0.9, 0.899, 0.9]
    assert across_folds_p(one, other, 5, sample_of("accuracy", labels)) < 0.001
    assert across_folds_p(one, other, 5, sample_of("balanced_accuracy", labels)) > 0.05


@pytest.mark.parametrize("metric", ["balanced_accuracy", "f1", "precision", "auc", "loss"])
@pytest.mark.parametrize(("common", "rare", "skill"), [(100, 3, 1), (100, 4, 2), (10, 10, 3)])
def test_tests_and_intervals_hold_with_few_images_of_a_class(metric, common, rare, skill):
    random = np.random.default_rng(0)

    def model(times=1):
        labels = np.repeat([0, 1], [common * times, rare * times])
        return quick(metric, labels, draw_probabilities(random, labels, 2, skill))

    truth, pairs = model(2000).value, [(model(), model()) for _ in range(200)]
    assert at_most_five_percent([paired_p(*pair) < 0.05 for pair in pairs])
    assert at_most_five_percent([not a.interval[0] <= truth <= a.interval[1] for a, _ in pairs])


@pytest.mark.parametrize("metric", ["balanced_accuracy", "f1", "precision", "auc", "loss"])
def test_a_real_gap_is_found_with_a_rare_class(metric):
    random, labels = np.random.default_rng(0), np.repeat([0, 1], [300, 40])

    def model(skill):
        return quick(metric, labels, draw_probabilities(random, labels, 2, skill))

    assert np.mean([paired_p(model(1), model(2.5)) < 0.05 for _ in range(30)]) > 0.8


@pytest.mark.parametrize("multilabel", [False, True])
def test_no_perfect_score_on_twenty_images_is_certain(multilabel):
    labels = np.arange(20) % 2
    chances = np.eye(2)[labels].clip(0.001, 0.999)
    labels = np.eye(2, dtype=np.int8)[labels] if multilabel else labels
    for metric in metrics.applicable(2, multilabel):
        low, high = estimate(metric, labels, chances).interval
        assert high > 1 if metric == "loss" else low < 0.85, metric


def test_more_confidence_on_a_few_easy_images_is_no_lower_loss():
    random, labels = np.random.default_rng(0), np.arange(50) % 2
    doubts = [doubt * random.uniform(0.9, 1.1, (50, 1)) for doubt in (0.001, 0.01)]
    bold, modest = (estimate("loss", labels, abs(np.eye(2)[labels] - each)) for each in doubts)
    assert paired_p(bold, modest) > 0.5
