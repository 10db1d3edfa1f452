"""`--repeats`: a winner's final model, trained again with further seeds."""

from pathlib import Path

import pandas as pd
import pytest

from orchestrator import api
from tests import inline
from tests.studies import invent_weights, write_arrays, write_study
from trainables.jobs import Failure, RepeatJob


@pytest.fixture
def study(workspace):
    return write_study(train={"lr": 0.01, "epochs": 2}, data={"folds": 2})


def test_each_seed_scores_as_the_study_would_with_that_seed(study, jobs, workspace, cli):
    (first,) = api.run(study, repeats=2).sweeps
    (other,) = api.run(study, name="other", overrides={"search.seed": 1}).sweeps
    (repeat,) = first.best.repeats
    assert repeat.seed == 1 and repeat.test["f1"] == other.best.test["f1"] != first.best.test["f1"]
    inline.publish(workspace)

    jobs.clear()
    assert "over 3 seeds" in cli("run", study, "--repeats", 3).stdout
    assert [job.final.seed for job in jobs] == [2]
    (sweep,) = api.run(study, repeats=3).sweeps
    assert len(jobs) == 1 and (sweep.state, sweep.seconds) == ("finished", first.seconds)
    assert sweep.best.looks == 1

    cli("report", "tiny")
    (row,) = pd.read_csv(Path("report/tables/comparison-digits.csv")).to_dict("records")
    scores = pd.Series(sweep.best.test_by_seed("accuracy"))
    assert (row["Seeds"], row["Accuracy"]) == (3, pytest.approx(scores.mean()))
    assert row["Accuracy standard deviation"] == pytest.approx(scores.std())


@pytest.mark.parametrize("kind", ["diverged", "failed"])
def test_a_seed_that_goes_wrong_is_not_passed_over(study, jobs, cli, monkeypatch, kind):
    from trainables import run_job

    real = run_job.run_job

    def sabotaged(job, *rest):
        broken = isinstance(job, RepeatJob) and job.final.seed == 2
        return Failure(kind, "as planned") if broken else real(job, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(run_job, "run_job", sabotaged)
        said = cli("run", study, "--repeats", 3, status=int(kind == "failed")).output
    assert ("diverged with seed 2" if kind == "diverged" else "seed 2 could not be trained") in said
    (sweep,) = api.run(study, repeats=3).sweeps
    assert len(sweep.best.test_by_seed("accuracy")) == (2 if kind == "diverged" else 3)


def test_a_new_winner_starts_without_the_old_ones_seeds(jobs, workspace):
    study = write_study(train={"lr": {"choices": [1e-6, 0.01]}, "epochs": 2}, data={"folds": 2})
    assert len(api.run(study, candidates=1, repeats=2).sweeps[0].best.repeats) == 1
    (sweep,) = api.run(study, candidates=2).sweeps
    assert (sweep.best.number, sweep.best.repeats) == (1, [])
    assert not list(workspace.folder("tiny").path.glob("repeats-*"))


def test_what_cannot_be_repeated_says_why(jobs, capsys):
    model = {"name": "features", "backbone": invent_weights("timm/test_resnet"), "input_size": 32}
    api.run(write_study(data={"path": write_arrays()}, model=model), repeats=2)
    api.run(write_study("untested", data={"test": "none"}), candidates=1, epochs=1, repeats=2)
    said = capsys.readouterr().err
    assert "is the same with every seed" in said and "no test images" in said
    assert not any(isinstance(job, RepeatJob) for job in jobs)
