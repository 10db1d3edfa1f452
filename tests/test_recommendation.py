"""The sweep to use is chosen on validation scores, and only where those compare."""

import json

import numpy as np
import pytest
from statsmodels.stats.contingency_tables import mcnemar

from orchestrator import api
from orchestrator.scores.recommendation import recommend
from tests import inline
from tests.report.made import Read, made
from tests.studies import write_study


def recommended(*sweeps):
    return recommend([each.summary for each in sweeps]).name


def with_facts(sweep, **facts):
    return sweep.changed(data=sweep.summary.data.model_copy(update=facts))


def test_a_test_score_has_no_say():
    sweeps = made("lucky", skill=3, lead=0), made("chosen", skill=1, lead=0.05, parameters=5000)
    assert recommended(*sweeps) == "chosen"
    report = Read(*sweeps)
    assert "chosen is recommended" in report.text
    assert "significantly worse there than lucky" in report.text
    assert report.column("comparison-digits", "Sweep", str) == ["chosen", "lucky"]
    assert report.column("paired-tests-digits", "Ahead", str) == ["lucky"]
    assert report.figures["size-digits"].draw.args[2] == pytest.approx([0.88, 0.83])


def test_ties_go_to_the_smaller_model_in_any_order():
    large, small = made("a", skill=3, lead=0), made("b", lead=0, parameters=10)
    assert recommended(large, small) == recommended(small, large) == "b"


def test_sweeps_without_a_winner_take_no_part():
    failed = made("failed", data="pets").changed(best=None)
    assert recommended(failed, made("done")) == "done"
    assert recommended(failed) is recommended() is None


def test_scores_that_do_not_compare_recommend_nothing():
    one, better = made("one"), made("better", skill=3)
    assert recommended(one, better.changed(metric="f1")) is None
    assert recommended(one, made("pets", data="pets")) is None
    assert recommended(one, with_facts(better, validation_images=30)) is None
    untested = [made(data, data=data, test=False) for data in ("pets", "digits")]
    assert recommended(*(with_facts(each, test_fingerprint="") for each in untested)) is None

    report = Read(one, better.changed(metric="f1"))
    assert "No sweep is recommended: they searched for different metrics" in report.text
    assert report.column("comparison-digits", "Sweep", str) == ["one", "better"]


def test_an_old_sweep_compares_with_a_new_one_at_another_image_size():
    new = with_facts(made("new", skill=3), fingerprint="larger", validation_fingerprint="folds")
    assert recommended(made("old"), new) == "new"
    assert recommended(with_facts(made("other"), validation_fingerprint="others"), new) is None


def test_the_report_recommends_without_a_test_set():
    assert "b is recommended" in Read(made("a", test=False), made("b", test=False, skill=3)).text


@pytest.mark.parametrize("metric", ["accuracy", "f1"])
def test_paired_tests_use_the_images_that_all_scored(metric):
    places = np.arange(300)
    sweeps = [made("a", skill=2.4, seed=1), made("b", seed=2), made("c", skill=1.9, seed=3)]
    sweeps = [sweep.changed(metric=metric) for sweep in sweeps]
    report = Read(sweeps[0], sweeps[1].scored_on(places >= 40), sweeps[2].scored_on(places < 280))
    shared = [sweep.scored_on((places >= 40) & (places < 280)) for sweep in sweeps]
    assert report.rows("paired-tests-digits") == Read(*shared).rows("paired-tests-digits")
    assert report.column("comparison-digits", "Test images") == [300, 260, 280]
    assert "on the 240 test images" in report.tables["paired-tests-digits"].caption
    assert "b leaves 40 test images out" in report.text
    if metric == "accuracy":
        a, b = (chances.argmax(1) == labels for labels, chances in (s.tested for s in shared[:2]))
        expected = mcnemar([[0, (a & ~b).sum()], [(b & ~a).sum(), 0]]).pvalue
        assert report.column("paired-tests-digits", "p")[0] == pytest.approx(expected)


def test_sweeps_that_share_no_scored_image_are_tied():
    first = np.arange(300) < 150
    report = Read(made("a", skill=3).scored_on(first), made("b").scored_on(~first))
    assert report.column("paired-tests-digits", "p") == [1]


def test_every_interface_names_the_same_sweep(workspace, jobs, cli):
    variants = {"idle": {"train": {"lr": 1e-7}}, "learns": {"train": {"lr": 0.02}}}
    study = write_study(variants=variants)
    assert "sweep predict tiny/learns IMAGE" in cli("run", study).stderr
    assert api.run(study).recommended == "tiny/learns"
    for command in (("run", study), ("show", "tiny")):
        assert json.loads(cli(*command, "--json").stdout)["recommended"] == "tiny/learns"
    inline.publish(workspace)
    for command in (("show", "tiny"), ("report",)):
        assert "tiny/learns is recommended" in cli(*command).stdout

    study = write_study(variants=variants | {"refolded": {"data": {"folds": 4}}})
    assert api.run(study).recommended is None
