"""What the report says in words."""

from dataclasses import replace

import pytest

from tests.report.made import Read, candidate, made

RATE = {"epochs": 3, "lr": {"low": 1e-4, "high": 1e-2, "log": True, "default": 1e-3}}


def searched(*fold_scores, rate=1e-3):
    candidates = [
        candidate(at, {"train.lr": rate / (at + 1)}, folds, "complete" if folds[2:] else "pruned")
        for at, folds in enumerate(fold_scores)
    ]
    return made(candidates=candidates, train=RATE)


def test_a_clear_winner():
    report = Read(made("poor", skill=1), made("good", skill=3))
    assert "good is recommended: it wins on validation accuracy, 85.00% against" in report.text
    assert "significantly better than poor." in report.text
    assert report.column("paired-tests-digits", "Verdict", str) == ["different"]


def test_ties_are_named_with_the_smallest_of_them():
    text = Read(
        made("tiny", skill=0.5, parameters=10),
        made("small", skill=2, parameters=500),
        made("large", skill=2.05, parameters=9000),
    ).text
    assert "large is recommended" in text
    assert "statistically tied with small:" in text
    assert "The smallest of them is small, with 500 parameters." in text
    assert "significantly better than tiny." in text


def test_predictions_are_paired_by_image_and_not_by_position():
    one, other = made("one"), made("other")
    rows, chances = other.evidence.test_rows, other.evidence.test_probabilities
    other.evidence = replace(other.evidence, test_rows=rows[::-1], test_probabilities=chances[::-1])
    better = made("better", skill=2.3)
    p_values = Read(better, one, other).column("paired-tests-digits", "p")
    assert p_values[0] == p_values[1] < 0.05


def test_the_lowest_loss_ranks_first():
    sweeps = [made(name, lead=lead).changed(metric="loss") for name, lead in (("a", 0.1), ("b", 0))]
    assert Read(*sweeps).column("comparison-digits", "Sweep", str) == ["b", "a"]


@pytest.mark.parametrize(
    ("runner_up", "said"),
    [
        ([0.6, 0.61, 0.66], "(#0) is separable from the runner-up (#1)"),
        ([0.81, 0.8, 0.86], "(#0) is not separable from the runner-up (#1)"),
        ([0.79, 0.81, 0.86], "(#0) is not separable from the runner-up (#1)"),
        ([0.7], "untested"),
    ],
)
def test_winner_against_runner_up(runner_up, said):
    assert said in Read(searched([0.8, 0.82, 0.87], runner_up)).text


def test_a_winner_at_the_edge_of_its_range_is_flagged():
    assert "range for train.lr (upper end)" in Read(searched([0.8] * 3, rate=0.0095)).text
    assert "edge" not in Read(searched([0.8] * 3)).text


def test_compute_saved():
    text = Read(searched([0.8] * 3, [0.7], [], [])).text
    assert "saved 61% of the training: 14 of 36 epochs were run, in 28s" in text
    assert "about 44s" in text


def test_unfinished_and_failed_sweeps_are_shown_as_such_and_not_ranked():
    halfway = searched([0.8] * 3, []).changed(name="halfway", state="interrupted", best=None)
    broken = made("broken").changed(state="failed", error="out of memory", best=None, candidates=[])
    report = Read(made("done"), halfway, broken, made("extended").changed(state="running"))
    assert "halfway is unfinished (it was interrupted). It has no winner" in report.text
    assert "broken has failed: out of memory." in report.text
    assert "The winner shown is from its last finished run." in report.text
    assert report.column("comparison-digits", "Sweep", str) == ["done", "extended"]
    assert report.column("sweeps", "State", str) == ["finished", "interrupted", "failed", "running"]
    assert "halfway-candidates" in report.tables
    assert "sweeps" in Read(broken).tables


def test_repeated_looks_and_inherited_values_are_disclosed():
    sweep = made(inherited={"name": "base", "values": "defaults"})
    sweep.summary.best.looks = 2
    assert "has read its test set 2 times" in Read(sweep).text
    assert "the default values of base" in Read(sweep).text
    heir = made(inherited={"name": "base", "values": "winner"})
    assert "the winning values of base" in Read(heir).text


def test_without_a_test_set_nothing_is_called_a_test_score():
    report = Read(made(test=False), max_leakage=0.2)
    assert not any(title.startswith("Test") for t in report.tables.values() for title in t.header)
    assert "There is no test set to measure it on." in report.text


def test_sweeps_named_alike_keep_their_own_files():
    report = Read(made("a/b"), made("A-b"), made("x"), made("x").changed(owner="other"))
    assert {"a-b-classes", "a-b-classes-2", "user-x-classes", "other-x-classes"} <= {*report.tables}


def test_a_gap_that_two_groups_alone_show_is_a_tie():
    report = Read(*(made(f"s{skill}", skill=skill, group_size=150) for skill in (1, 3)))
    assert report.column("paired-tests-digits", "Verdict", str) == ["tied"]
    assert "allow for the groups" in report.tables["comparison-digits"].notes[1]


def test_what_early_stopping_probably_cost():
    report = Read(searched([0.9, 0.9, 0.9], [0.88, 0.88], [0.8], [], [], []))
    assert "Early stopping probably cost about" in report.text
    assert "from the 3 candidates that were trained to full length." in report.text
    assert report.column("one-rungs", "Scored") == [6]
    assert report.column("one-rungs", "Continued") == [3]
    assert "takes 3 candidates at full length" in Read(searched([0.9, 0.9, 0.9], [])).text
    assert "probably cost" not in Read(searched([0.9, 0.9, 0.9], [0.88], [0.8])).text


def test_a_pruned_candidate_that_was_ahead_is_explained():
    def notes(*others):
        return " ".join(Read(searched([0.9, 0.9, 0.9], *others)).tables["one-candidates"].notes)

    assert "a pruned candidate can be ahead" in notes([])  # which started better
    assert "a pruned candidate can be ahead" not in notes([0.8])
