"""A winner that is no better than a constant answer is called so."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from orchestrator import api
from orchestrator.scores.baseline import baseline_of, constant_score
from tests import inline
from tests.report.made import Read, draw_labels, draw_probabilities, made, predictions_of
from tests.report.test_statistics import at_most_five_percent
from trainables import metrics

KINDS = [(metric, many) for many in (False, True) for metric in metrics.applicable(6, many)]
SHARES = [0.5, 0.2, 0.1, 0.1, 0.05, 0.05]


def skewed(random, images, multilabel):
    if multilabel:
        return (random.random((images, 6)) < SHARES).astype(np.int8)
    return np.repeat(np.arange(6), (np.array(SHARES) * images).astype(int))


def judged(sweep, metric, labels, chances):
    """The baseline of a sweep that trained on such labels, and gave these answers in its test."""
    best = sweep.summary.best.model_copy(
        update={"test": {metric: metrics.score(metric, labels, chances)}}
    )
    evidence = vars(sweep.evidence) | {"labels": np.r_[labels, labels]}
    summary = sweep.changed(metric=metric, best=best).summary
    return baseline_of(summary, evidence | {"test_probabilities": chances})


@pytest.mark.parametrize(("metric", "multilabel"), KINDS)
def test_constant_scores_equal_scoring_the_constant_answer(metric, multilabel):
    random = np.random.default_rng(0)
    labels = draw_labels(random, 60, 6, True) if multilabel else skewed(random, 60, False)
    prior = np.array([0.1, 0.55, 0.02, 0.15, 0.13, 0.05])
    claims_all = multilabel and metric in ("precision", "recall", "f1")
    chances = np.tile(np.ones(6) if claims_all else prior, (60, 1))
    sample = predictions_of(labels, chances).sample(metric)
    assert constant_score(sample, prior) == pytest.approx(metrics.score(metric, labels, chances))


@pytest.mark.parametrize(("metric", "multilabel"), KINDS)
def test_noise_rarely_beats_the_baseline_and_skill_does(metric, multilabel):
    random = np.random.default_rng(0)
    sweep = made(classes="abcdef", images=100, multilabel=multilabel)
    labels = skewed(random, 100, multilabel)

    def blind():
        logits = np.log(SHARES) + random.choice([0.3, 1, 3]) * random.normal(size=(100, 6))
        return metrics.probabilities_of(logits, multilabel)

    assert at_most_five_percent([judged(sweep, metric, labels, blind()).beaten for _ in range(40)])
    skilled = judged(sweep, metric, labels, draw_probabilities(random, labels, 6, 4))
    # Claiming every class has perfect recall, which nothing beats.
    assert skilled.beaten != (multilabel and metric == "recall")


def test_the_constant_answer_comes_from_the_training_images():
    sweep = made(classes="ab", images=100)
    labels = np.repeat([0, 1, 0, 1], [70, 30, 10, 90])
    sweep = replace(sweep, evidence=replace(sweep.evidence, labels=labels))
    sweep = sweep.scored_on(slice(None), np.tile([0.1, 0.9], (100, 1)))
    baseline = baseline_of(sweep.summary, vars(sweep.evidence))
    assert baseline.answer == "always answering the commonest class, 'a'"
    assert baseline.score == pytest.approx(0.1)
    assert not baseline.beaten  # always answering 'b' scores 90%, and knows no more


def test_random_answers_beat_a_constant_in_f1_and_are_still_called_guessing():
    text = Read(made(skill=0.01).changed(metric="f1")).text
    assert "one is no better than guessing" in text
    assert re.search(r"against 33.33%, and 1\d.\d\d% by always answering the commonest", text)


def test_a_small_lead_is_within_noise_unless_the_images_are_many():
    for images, beaten in ((100, False), (2000, True)):
        labels = np.arange(images) % 2
        answers = np.where(np.arange(images) < 0.56 * images, labels, 1 - labels)
        sweep = made(classes="ab", images=images)
        assert judged(sweep, "accuracy", labels, np.eye(2)[answers]).beaten == beaten


def test_without_a_test_set_the_validation_score_is_judged():
    assert "no better" not in Read(made(test=False)).text
    report = Read(made(test=False, lead=-0.49))
    assert "validation accuracy 34.00% against a baseline of 33.33%" in report.text
    assert report.column("cross-validation", "Baseline") == pytest.approx([1 / 3])


def test_run_show_and_the_report_call_noise_no_better(workspace, jobs, cli):
    pixels = np.random.default_rng(0).integers(0, 256, (300, 8, 8, 3), dtype=np.uint8)
    np.savez("noise.npz", images=pixels, labels=(np.arange(300) < 15).astype(int))
    study = {"data": {"path": "noise.npz", "folds": 2}, "model": {"name": "mlp"}}
    Path("noise.yaml").write_text(json.dumps(study | {"train": {"epochs": 2}}))
    printed = [cli("run", "noise.yaml").stdout, cli("show", "noise").stdout]
    inline.publish(workspace)
    for text in (*printed, cli("report").stdout):
        assert "no better than always answering the commonest class, '0'" in text
        assert "a baseline of 95.00%" in text
    assert not api.show("noise")[0].best.baseline.beaten


@pytest.mark.parametrize("metric", ["accuracy", "balanced_accuracy"])
def test_a_large_group_that_holds_every_class_is_more_than_one_lucky_guess(metric):
    random = np.random.default_rng(0)
    sweep, labels = made(classes="abcdef", images=120), np.arange(120) % 6
    groups = np.where(np.arange(120) < 84, 0, np.arange(120) // 6)
    sweep = replace(sweep, evidence=replace(sweep.evidence, groups=np.r_[groups + 200, groups]))

    def one_answer_a_group():
        return metrics.probabilities_of(random.normal(size=(20, 6))[groups], False)

    assert not any(judged(sweep, metric, labels, one_answer_a_group()).beaten for _ in range(20))
    chances = np.eye(6)[np.where(np.arange(120) % 5 < 4, labels, 5 - labels)] * 0.94 + 0.01
    assert judged(sweep, metric, labels, chances).beaten
