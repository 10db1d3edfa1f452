"""Each number in the tables, against scikit-learn on the same predictions."""

from dataclasses import replace

import numpy as np
import pytest
from pytest import approx
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve

from orchestrator.report.stats.threshold import choose_threshold
from tests.report.made import Read, candidate, made, predictions_of

TEN = tuple("abcdefghij")
PUBLISHED = {"source": "a paper", "scores": {"accuracy": 0.8655}}


def test_comparison():
    twenty = [f"class {number}" for number in range(20)]
    sweeps = [made("weak", twenty, 1.5, 1), made("strong", twenty, 2.5, 2, shared_device=True)]
    report = Read(sweeps[0].changed(origin="fine-tuned"), sweeps[1])
    rows = report.rows("comparison-digits")
    for row, sweep in zip(rows, sweeps[::-1], strict=True):
        labels, chances = sweep.tested
        accuracy = sk.accuracy_score(labels, chances.argmax(1))
        expected = {
            "Accuracy": accuracy,
            "Error rate": 1 - accuracy,
            "F1": sk.f1_score(labels, chances.argmax(1), average="macro"),
            "Top-5 accuracy": sk.top_k_accuracy_score(labels, chances, k=5),
            "Training time (s)": 75,
            "Latency (ms)": 1.5,
            "Parameters": 1000,
            "Training images": 300,
            "Candidates": 1,
        }
        assert {title: float(row[title]) for title in expected} == approx(expected)
        for title in ("Accuracy", "F1", "Top-5 accuracy"):
            assert float(row[f"{title} low"]) < float(row[title]) <= float(row[f"{title} high"])
    assert [row["Weights"] for row in rows] == ["from scratch", "fine-tuned"]
    assert [row["Training time on a shared device"] for row in rows] == ["True", "False"]
    assert "1m 15s†" in map(str, report.tables["comparison-digits"].rows[0])
    assert "Top-5 accuracy" not in Read(made()).rows("comparison-digits")[0]


@pytest.mark.parametrize("classes", [2, 10, 100])
def test_classes(classes):
    sweep = made(classes=[f"c{at}" for at in range(classes)], images=1000)
    report, (labels, chances), evidence = Read(sweep), sweep.tested, sweep.evidence
    precision, recall, f1, images = sk.precision_recall_fscore_support(
        labels, chances.argmax(1), zero_division=0
    )
    trained = evidence.labels[evidence.train_rows]
    for title, expected in {
        "Precision": precision,
        "Recall": recall,
        "Test accuracy": recall,
        "F1": f1,
        "Test images": images,
        "AUC": sk.roc_auc_score(np.eye(classes)[labels], chances, average=None),
        "Train accuracy": sk.recall_score(
            trained, evidence.train_probabilities.argmax(1), average=None
        ),
    }.items():
        assert report.column("one-classes", title) == approx(list(expected)), title
    assert f"Strongest classes by F1: c{f1.argmax()} " in report.text
    assert f"({f1.min():.1%})" in report.text.partition("Weakest")[2]
    assert report.column("data-digits", "Test") == [*images, 1000]
    development = report.column("data-digits", "Train and validation (3 folds)")
    assert development == [*np.bincount(trained), 1000]

    matrix = sk.confusion_matrix(labels, chances.argmax(1))
    assert [[*map(int, [*r.values()][1:])] for r in report.rows("one-confusion")] == matrix.tolist()
    pairs = report.rows("one-confused-pairs")
    worst = np.sort(matrix[~np.eye(classes, dtype=bool)])[::-1][:10]
    assert [int(pair["Images"]) for pair in pairs] == list(worst)
    for pair in pairs:
        true, predicted = int(pair["True class"][1:]), int(pair["Taken for"][1:])
        assert float(pair["Share of the true class"]) == matrix[true, predicted] / images[true]


def test_multilabel_classes_leave_out_unknown_labels():
    sweep = made(multilabel=True)
    report, (labels, chances) = Read(sweep), sweep.tested
    rows = zip(report.rows("one-classes"), report.rows("one-confusion"), strict=True)
    for at, (row, counts) in enumerate(rows):
        known = labels[:, at] >= 0
        truth, chance = labels[known, at], chances[known, at]
        expected = {
            "Test accuracy": sk.accuracy_score(truth, chance > 0.5),
            "Precision": sk.precision_score(truth, chance > 0.5),
            "Recall": sk.recall_score(truth, chance > 0.5),
            "F1": sk.f1_score(truth, chance > 0.5),
            "AUC": sk.roc_auc_score(truth, chance),
        }
        assert {title: float(row[title]) for title in expected} == approx(expected)
        cells = [counts[t] for t in ("Rightly left out", "Wrongly claimed", "Missed", "Found")]
        assert [*map(int, cells)] == sk.confusion_matrix(truth, chance > 0.5).ravel().tolist()
    auc = np.mean(report.column("one-classes", "AUC"))
    assert report.column("comparison-digits", "AUC") == approx([auc])
    assert report.column("data-digits", "Test") == [*(labels == 1).sum(0), 300]


def test_a_class_without_test_images_has_no_scores():
    sweep = made()
    labels = sweep.evidence.labels.copy()
    labels[sweep.evidence.test_rows] %= 2
    row = Read(replace(sweep, evidence=replace(sweep.evidence, labels=labels))).rows("one-classes")[
        2
    ]
    assert (row["Test images"], row["Test accuracy"], row["AUC"]) == ("0", "", "")


def test_coverage_is_measured_on_test_images_at_a_threshold_from_validation():
    sweep = made(images=2000)
    report, (labels, chances), evidence = (
        Read(sweep, max_leakage=0.05),
        sweep.tested,
        sweep.evidence,
    )
    for row in report.rows("one-coverage"):
        decided = chances.max(1).astype(float) >= float(row["Threshold"])
        accuracy = sk.accuracy_score(labels[decided], chances[decided].argmax(1))
        shares = [float(row[title]) for title in ("Coverage", "Overkill", "Accuracy", "Leakage")]
        assert shares == approx([decided.mean(), 1 - decided.mean(), accuracy, 1 - accuracy])
    (chosen,) = [row for row in report.rows("one-coverage") if row["Certified"]]
    validation = evidence.labels[evidence.validation_rows], evidence.validation_probabilities
    assert float(chosen["Threshold"]) == choose_threshold(*validation, np.arange(2000), 0.05)
    assert f"coverage is {float(chosen['Coverage']):.2%}" in report.text
    assert "too little at 300 validation images" in Read(made(), max_leakage=0.001).text


def test_calibration():
    labels, chances = made().tested
    observed, stated = calibration_curve(chances.argmax(1) == labels, chances.max(1), n_bins=10)
    bins = predictions_of(labels, chances).reliability
    assert (bins.observed, bins.predicted) == (approx(observed), approx(stated))
    assert bins.error == approx(np.abs(observed - stated) @ bins.counts / 300)


def test_cross_validation_stands_beside_the_test_score():
    sweep = made()
    (row,) = Read(sweep).rows("cross-validation")
    assert [float(row[f"Fold {at}"]) for at in (1, 2, 3)] == [0.8, 0.82, 0.87]
    assert float(row["Mean (chose the winner)"]) == approx(0.83)
    assert float(row["Spread"]) == approx(np.std([0.8, 0.82, 0.87], ddof=1))
    assert float(row["Test"]) == sk.accuracy_score(sweep.tested[0], sweep.tested[1].argmax(1))


def test_different_test_images_are_never_ranked_together():
    sweeps = [made("a"), made("b", images=200), made("c", data="pets"), made("d", data="pets")]
    report = Read(*sweeps)
    rankings = {n: report.column(n, "Sweep", str) for n in report.tables if "comparison" in n}
    assert rankings == {
        "comparison-digits-test-set-1": ["a"],
        "comparison-digits-test-set-2": ["b"],
        "comparison-pets": ["c", "d"],
    }


def test_generalisation_has_a_row_per_model_and_hides_no_sweep():
    sweeps = [
        made("g/digits", seed=1),
        made("g/pets", seed=2, data="pets"),
        made("other", seed=3),
        made("flat", seed=4, data="pets", model={"name": "mlp"}),
    ]
    a, b, c, d = (sweep.summary.best.test["accuracy"] for sweep in sweeps)
    report = Read(*sweeps)
    assert report.column("generalisation", "Model", str) == [
        "metenet (g)",
        "metenet (other)",
        "mlp",
    ]
    assert report.column("generalisation", "digits accuracy") == [a, c, None]
    assert report.column("generalisation", "pets accuracy") == [b, None, d]


def test_published_figures_have_their_own_column_and_need_the_full_data():
    full, part = made(published=PUBLISHED), made(published=PUBLISHED, complete=False)
    assert Read(full).column("comparison-digits", "Published accuracy") == [0.8655]
    assert "a paper" in " ".join(Read(full).tables["comparison-digits"].notes)
    report = Read(part, made("b", data="pets"))
    assert not any("Published" in title for each in report.tables.values() for title in each.header)
    untested = Read(made(published=PUBLISHED, test=False))
    assert untested.column("cross-validation", "Published accuracy") == [0.8655]


def test_frozen_features():
    model = {
        "name": "features",
        "backbone": "resnet18",
        "classifier": "knn",
        "k": {"low": 1, "high": 9, "default": 3},
    }
    candidates = [candidate(at, {"model.k": at + 1}, [0.9 - at / 10] * 3) for at in range(5)]
    sweep = made(origin="frozen", model=model, candidates=candidates)
    report, (labels, chances) = Read(sweep), sweep.tested
    auc = sk.roc_auc_score(labels, chances, multi_class="ovr", average=None)
    assert report.column("frozen-auc-digits", "one AUC") == approx([*auc, auc.mean()])
    rows = report.rows("frozen-configurations")
    assert [(row["Backbone"], row["Rank"], row["Configuration"]) for row in rows] == [
        ("resnet18", "best", "k=1"),
        ("resnet18", "intermediate", "k=3"),
        ("resnet18", "worst", "k=5"),
    ]
    assert report.column("frozen-configurations", "Score") == approx([0.9, 0.7, 0.5])
