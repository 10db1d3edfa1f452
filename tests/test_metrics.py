import subprocess
import sys

import numpy as np
import pytest
from sklearn import metrics as reference

from trainables import metrics
from trainables.inference.calibration import calibrate

RANDOM = np.random.default_rng(0)


def test_single_label_metrics_are_scikit_learns():
    labels = RANDOM.choice(7, 500, p=np.arange(1, 8) / 28)
    chances = metrics.probabilities_of(RANDOM.normal(size=(500, 7)) + np.eye(7)[labels], False)
    predicted = chances.argmax(1)
    precision, recall, f1, _ = reference.precision_recall_fscore_support(
        labels, predicted, average="macro"
    )
    assert metrics.score_all(labels, chances) == pytest.approx(
        {
            "accuracy": reference.accuracy_score(labels, predicted),
            "top5": reference.top_k_accuracy_score(labels, chances, k=5),
            "balanced_accuracy": reference.balanced_accuracy_score(labels, predicted),
            "precision": precision,
            "recall": recall,
            "f1": f1,
            "auc": reference.roc_auc_score(labels, chances, multi_class="ovr"),
            "average_precision": reference.average_precision_score(np.eye(7)[labels], chances),
            "loss": reference.log_loss(labels, chances),
        }
    )


def test_masked_labels_count_for_no_class_but_their_own():
    labels, chances = RANDOM.integers(-1, 2, (300, 3)), RANDOM.random((300, 3))
    pairs = [(y[y >= 0], p[y >= 0]) for y, p in zip(labels.T, chances.T, strict=True)]
    scores = metrics.score_all(labels, chances)
    assert scores["auc"] == pytest.approx(np.mean([reference.roc_auc_score(*p) for p in pairs]))
    assert scores["f1"] == pytest.approx(
        np.mean([reference.f1_score(y, p > 0.5) for y, p in pairs])
    )
    assert "top5" not in scores


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("multilabel", [False, True])
@pytest.mark.parametrize("metric", ["precision", "recall", "f1", "balanced_accuracy"])
def test_absent_and_never_predicted_classes_count_as_in_scikit_learn(metric, multilabel):
    random, scorer = np.random.default_rng(0), getattr(reference, f"{metric}_score")
    options = {} if metric == "balanced_accuracy" or multilabel else {"average": "macro"}
    for _ in range(20):
        labels = random.integers(-1, 2, (3, 6)) if multilabel else random.integers(0, 6, 5)
        chances = random.random((len(labels), 6))
        pairs = [(labels, chances.argmax(1))]
        if multilabel:
            columns = zip(labels.T, chances.T, strict=True)
            pairs = [(y[y >= 0], p[y >= 0] > 0.5) for y, p in columns if (y >= 0).any()]
        expected = np.mean([scorer(*pair, **options) for pair in pairs])
        assert metrics.score(metric, labels, chances) == pytest.approx(expected)


def test_scores_from_counts_and_the_baseline_load_neither_scikit_learn_nor_scipy():
    code = (
        "import sys, numpy, orchestrator.scores.baseline; from trainables import metrics; "
        "metrics.score('f1', numpy.arange(2), numpy.eye(2)); "
        "sys.exit(bool({'sklearn', 'scipy'} & {*sys.modules}))"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("multilabel", [False, True])
def test_calibration_undoes_overconfidence(multilabel):
    logits = RANDOM.normal(0, 1.5, (20_000, 4))
    truth = metrics.probabilities_of(logits, multilabel)
    if multilabel:
        labels = (RANDOM.random(truth.shape) < truth).astype(int)
    else:
        labels = (truth.cumsum(1) < RANDOM.random((len(truth), 1))).sum(1)
    assert np.abs(calibrate(4 * logits, labels)(4 * logits) - truth).max() < 0.03


def test_calibration_keeps_the_decisions_of_a_model_that_favours_rare_labels():
    labels = (RANDOM.random((2000, 3)) < 0.05).astype(int)
    logits = RANDOM.normal(size=labels.shape) + 2 * labels - 1
    assert np.array_equal(calibrate(logits, labels)(logits) > 0.5, logits > 0)


def test_a_few_right_answers_do_not_make_certainty():
    labels = np.arange(20) % 2
    assert 0.9 < calibrate(np.eye(2)[labels], labels)(np.eye(2)).max() < 0.98
