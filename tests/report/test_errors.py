"""The answer for each image, suspected label errors, and saliency."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score
from sklearn.model_selection import KFold, cross_val_predict

from orchestrator import api
from tests.report.made import Read, draw_labels, draw_probabilities, made
from tests.studies import write_study
from trainables.evidence import Pictures
from trainables.finalize.saliency import saliency
from trainables.label_errors import suspected_errors
from trainables.models.classifier import Classifier


def test_each_validation_and_test_image_has_a_row():
    sweep = made()
    listing, evidence = Read(sweep).listings["one-predictions"], sweep.evidence
    table = pd.DataFrame(listing.rows, columns=listing.header).set_index("file")
    test, validation = (table[table["split"] == each] for each in ("test", "validation"))
    assert list(test.index) == list(evidence.ids[evidence.test_rows])
    assert accuracy_score(test["label"], test["prediction"]) == sweep.summary.best.test["accuracy"]
    assert ((table["label"] == table["prediction"]) == (table["correct"] == "yes")).all()
    assert list(validation["fold"]) == list(evidence.fold_ids[evidence.validation_rows] + 1)
    assert list(test["confidence"]) == pytest.approx(evidence.test_probabilities.max(1))


def test_planted_errors_are_found_among_handwritten_digits():
    digits, random = load_digits(), np.random.default_rng(0)
    labels, planted = digits.target.copy(), random.permutation(len(digits.target))[:90]
    labels[planted] = (labels[planted] + random.integers(1, 10, 90)) % 10
    model, folds = LogisticRegression(max_iter=200), KFold(5, shuffle=True, random_state=0)
    chances = cross_val_predict(model, digits.data / 16, labels, cv=folds, method="predict_proba")
    suspects = suspected_errors(labels, chances)
    right = np.isin(suspects.indices, planted)
    assert right[:30].all() and right.mean() > 0.9 and right.sum() > 0.5 * len(planted)
    assert (suspects.classes[right] == digits.target[suspects.indices[right]]).all()


def test_planted_errors_are_found_with_several_labels():
    random = np.random.default_rng(0)
    truth = draw_labels(random, 1000, 4, multilabel=True)
    labels, planted = truth.copy(), np.flatnonzero(truth[:, 2] >= 0)[:40]
    labels[planted, 2] = 1 - labels[planted, 2]
    suspects = suspected_errors(labels, draw_probabilities(random, truth, 4, skill=5))
    right = np.isin(suspects.indices, planted)
    assert right.mean() > 0.9 and right.sum() > 20 and (suspects.classes[right] == 2).all()


def test_the_report_names_a_wrong_label_and_its_file():
    sweep = made(skill=6)
    assert "No label looks wrong" in Read(sweep).text
    labels = sweep.evidence.labels.copy()
    row = sweep.evidence.validation_probabilities[:, 0].argmax()
    labels[row] = 1
    report = Read(replace(sweep, evidence=replace(sweep.evidence, labels=labels)))
    (found,) = report.rows("one-suspected-labels")
    assert (found["File"], found["Label"], found["Suggestion"]) == (f"image-{row}", "b", "a")


def test_saliency_is_where_the_wrong_class_looks():
    linear = torch.nn.Linear(24 * 24, 2)
    with torch.no_grad():
        linear.weight.zero_().view(2, 24, 24)[1, :4, -4:] = 1
    model = Classifier(torch.nn.Sequential(torch.nn.Flatten(), linear), 1)
    found = saliency(model, np.tile(np.uint8([0, 200]), (24, 12))[..., None], np.array(0))
    assert found[:2, -2:] == pytest.approx(1) and found.sum() == pytest.approx(4)
    model.network.register_forward_hook(lambda layer, inputs, output: output.detach())
    assert saliency(model, np.zeros((24, 24, 1), np.uint8), np.array(0)) is None


@pytest.mark.parametrize("folds", [1, 2])
def test_without_a_test_set_only_a_single_splits_model_explains_its_mistakes(
    jobs, workspace, folds
):
    api.run(write_study(data={"test": "none", "folds": folds}, train={"lr": 0.001, "epochs": 1}))
    pictures = Pictures.load(workspace.folder("tiny").winner("0") / "evidence")
    assert bool(len(pictures.saliency)) == (folds == 1)
