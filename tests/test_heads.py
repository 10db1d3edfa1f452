"""The heads that choose their own penalty, against scikit-learn."""

import numpy as np
import pytest
import torch
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.preprocessing import StandardScaler

from trainables.features import penalty_paths
from trainables.features.penalty_paths import KernelPath, LogisticPath, fit_along_path
from trainables.models.catalogue import FeatureOptions

ONE, ZERO = torch.ones(1), torch.zeros(1)


def blobs(labels, width=12, apart=1.0, seed=0):
    means = apart * np.random.default_rng(0).normal(size=(labels.max() + 1, width))
    noise = np.random.default_rng(seed + 1).normal(size=(len(labels), width))
    return ((means[labels] + noise) * np.arange(1, width + 1) + 5).astype(np.float32)


def scaled(known, new):
    scaler = StandardScaler().fit(known)
    return [scaler.transform(each) / known.shape[1] ** 0.5 for each in (known, new)]


def path(kind, features, labels):
    return kind(torch.from_numpy(features), labels, 3, lambda: None)


def fit(classifier, features, labels, groups=None, classes=3, **options):
    options = FeatureOptions(name="features", classifier=classifier, **options)
    groups = np.arange(len(labels)) if groups is None else groups
    head = fit_along_path(options, features, labels, groups, classes, lambda done: None)
    return lambda new: head(torch.from_numpy(new)).numpy()


@pytest.mark.parametrize("width", [12, 200])
def test_the_logistic_path_is_scikit_learns(width):
    labels = np.arange(120) % 3
    features = blobs(labels, width, apart=1 / width**0.5)
    fitted, (rows, _) = path(LogisticPath, features, labels), scaled(features, features)
    together = fitted.held_out_scores(np.arange(90), np.arange(90, 120))
    for penalty, scores in zip(fitted.penalties[:4], together, strict=False):
        model = LogisticRegression(C=1 / penalty, tol=1e-8).fit(rows[:90], labels[:90])
        assert np.allclose(scores.softmax(1), model.predict_proba(rows[90:]), atol=0.02)

    new = blobs(labels, width, seed=1)
    model = LogisticRegression(C=10, tol=1e-8).fit(rows, labels)
    own = fitted.head(0.1, ONE, ZERO)(torch.from_numpy(new)).softmax(1)
    assert np.allclose(own, model.predict_proba(scaled(features, new)[1]), atol=0.01)


def test_the_kernel_head_is_scikit_learns_and_fewer_centres_come_close(monkeypatch):
    labels = np.arange(300) % 3
    features, new = blobs(labels, 4), blobs(labels, 4, seed=1)
    signs = 2 * np.eye(3)[labels] - 1
    known, asked = scaled(features, new)
    model = KernelRidge(0.3, kernel="rbf", gamma=0.5).fit(known, signs - signs.mean(0))
    for centres, tolerance in ((300, 1e-3), (150, 0.1)):
        monkeypatch.setattr(penalty_paths, "MOST_CENTRES", centres)
        head = path(KernelPath, features, labels).head(0.3, ONE, ZERO)
        assert len(head.centres) == centres
        expected = model.predict(asked) + signs.mean(0)
        assert np.allclose(head(torch.from_numpy(new)), expected, atol=tolerance)


@pytest.mark.parametrize("classifier", ["kernel", "logistic"])
def test_balanced_weights_find_the_rare_class(classifier):
    labels, even = (np.arange(400) % 20 == 0).astype(int), np.arange(1000) % 2
    features, new = blobs(labels, apart=0.5), blobs(even, apart=0.5, seed=1)
    plain, balanced = (
        balanced_accuracy_score(
            even, fit(classifier, features, labels, None, 2, **each)(new).argmax(1)
        )
        for each in ({}, {"class_weights": "balanced"})
    )
    assert balanced > plain + 0.05


@pytest.mark.parametrize("classifier", ["kernel", "logistic"])
def test_several_labels_with_unknown_ones(classifier):
    classes = np.arange(300) % 3
    labels = np.stack([classes == 0, classes != 1, classes == 2], 1).astype(np.int8)
    hidden = np.where(np.random.default_rng(0).random(labels.shape) < 0.2, -1, labels)
    logits = fit(classifier, blobs(classes), hidden)(blobs(classes, seed=1))
    assert ((logits > 0) == labels).mean() > 0.95


@pytest.mark.parametrize("classifier", ["kernel", "logistic"])
def test_copies_within_a_group_do_not_make_a_head_confident(classifier):
    groups = np.arange(400) // 8
    labels = np.random.default_rng(0).integers(3, size=50)[groups]  # which cannot be learned
    features = np.random.default_rng(1).normal(size=(150, 60)).astype(np.float32)

    def confidence(known_groups):
        logits = fit(classifier, features[groups], labels, known_groups)(features[50:])
        return torch.from_numpy(logits).softmax(1).amax(1).mean()

    assert confidence(groups) < 0.5 < confidence(None)


@pytest.mark.parametrize("classifier", ["kernel", "logistic"])
def test_one_group_and_constant_features_still_give_a_head(classifier):
    features, labels = np.ones((4, 5), np.float32), np.array([0, 1, 2, 0])
    for groups in (None, np.zeros(4, int)):
        assert np.isfinite(fit(classifier, features, labels, groups)(2 * features)).all()
