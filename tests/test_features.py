import os

import numpy as np
import pytest
import torch
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from orchestrator import api
from tests.studies import invent_weights, write_arrays, write_study
from trainables import cache
from trainables.chunks import CachedOutputs
from trainables.data.dataset import Shape
from trainables.devices.cores import on_two_cores
from trainables.features.heads import fit_head
from trainables.features.network import Backbone
from trainables.models.catalogue import FeatureOptions, parse_options
from trainables.models.classifier import build_classifier

RANDOM = np.random.default_rng(0)
KNOWN, NEW = RANDOM.normal(3, np.arange(1, 6), (2, 80, 5)).astype(np.float32)


def head(classifier, labels):
    options = FeatureOptions(name="features", classifier=classifier)
    return fit_head(options, KNOWN, labels, np.arange(80), 3, lambda done: None)(
        torch.from_numpy(NEW)
    ).numpy()


def test_single_label_heads_are_scikit_learns():
    labels = RANDOM.integers(3, size=80)
    svm = make_pipeline(StandardScaler(), LinearSVC(C=0.01, intercept_scaling=5**0.5)).fit(
        KNOWN, labels
    )
    assert np.allclose(head("svm", labels), svm.decision_function(NEW), atol=1e-3)
    neighbours = KNeighborsClassifier(3).fit(KNOWN, labels)
    assert np.array_equal(head("knn", labels).argmax(1), neighbours.predict(NEW))


def test_a_rare_class_gets_the_intercept_of_an_unpenalised_svm():
    random, labels = np.random.default_rng(0), (np.arange(600) < 12).astype(int)
    features = random.normal(size=(600, 400)) + labels[:, None] * 0.3
    fitted = fit_head(
        FeatureOptions(name="features"), features, labels, np.arange(600), 2, lambda done: None
    )
    scaled = StandardScaler().fit_transform(features)
    free, held = (
        LinearSVC(C=0.01, intercept_scaling=scaling, tol=1e-8).fit(scaled, labels).intercept_[0]
        for scaling in (300, 1)
    )
    assert fitted.offsets[1].item() == pytest.approx(free, rel=0.02)
    assert held > free + 0.3


def test_a_difficult_image_is_left_out_for_that_class_only():
    labels = RANDOM.integers(-1, 2, (80, 3))
    for number, column in enumerate(labels.T):
        fitting = KNOWN[column >= 0], column[column >= 0]
        votes = KNeighborsClassifier(3).fit(*fitting).predict(NEW)
        assert np.array_equal(head("knn", labels)[:, number] > 0, votes)
        scaler = StandardScaler().fit(KNOWN)
        svm = LinearSVC(C=0.01, intercept_scaling=5**0.5).fit(
            scaler.transform(fitting[0]), fitting[1]
        )
        margins = svm.decision_function(scaler.transform(NEW))
        assert np.allclose(head("svm", labels)[:, number], margins, atol=1e-3)


@pytest.mark.parametrize(("name", "width"), [("googlenet", 1024), ("mobilenetv2", 1280)])
def test_one_pass_gives_both_layers(name, width):
    backbone = Backbone(FeatureOptions(name="features", backbone=name), Shape(3, 2, (64, 64)), {})
    layers = backbone.eval()(torch.ones(1, 3, 64, 64))
    assert (layers["penultimate"].shape[1], layers["logits"].shape[1]) == (width, 1000)


def test_features_are_extracted_once_for_all_layers_classifiers_and_folds(jobs, monkeypatch):
    extracted, extract = [], CachedOutputs._write

    def counting(self, rows, *rest):
        extracted.extend(rows)
        extract(self, rows, *rest)

    monkeypatch.setattr(CachedOutputs, "_write", counting)
    model = {
        "name": "features",
        "backbone": invent_weights("timm/test_resnet"),
        "input_size": 40,
        "layer": {"choices": ["penultimate", "logits"]},
        "classifier": {"choices": ["svm", "knn"]},
        "C": {"choices": [0.01, 1]},
    }
    study = write_study(data={"path": write_arrays()}, model=model, search={"candidates": 99})
    (sweep,) = api.run(study).sweeps
    assert len(sweep.candidates) == 6
    assert sweep.rungs == [(1, 1), (1, 2), (1, 3)]
    assert sorted(extracted) == list(range(90))


def test_fine_tuning_starts_from_the_weights_with_a_new_head():
    options = parse_options({"name": invent_weights("timm/test_resnet")})
    assets = {"weights": cache.path(options.fetch_assets()["weights"])}
    first, second = (build_classifier(options, Shape(3, 1000, (9, 9)), assets) for _ in range(2))
    assert first.network.conv1[0].weight.equal(second.network.conv1[0].weight)
    assert not first.network.fc.weight.equal(second.network.fc.weight)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux")
def test_timing_on_two_cores_leaves_the_thread_free_again(monkeypatch):
    allowed = os.sched_getaffinity(0)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    pinned = on_two_cores(lambda: os.sched_getaffinity(0))
    assert pinned == [{core} for core in sorted({min(allowed), max(allowed)})]
    with pytest.raises(ZeroDivisionError):
        on_two_cores(lambda: 1 / 0)
    assert os.sched_getaffinity(0) == allowed
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    assert on_two_cores(lambda: os.sched_getaffinity(0)) == [allowed]
