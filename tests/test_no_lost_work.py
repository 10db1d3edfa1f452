"""Passing errors, damaged files and changed commands cost no work and never change the winner."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

from orchestrator import api
from orchestrator.run.deadline import Deadline
from orchestrator.run.retries import MAX_TRIES
from orchestrator.state.checkpoints import FoldLogits
from tests import inline
from tests.studies import write_model, write_study
from trainables.jobs import REFIT, ArtifactsJob, EvaluationJob, Failure, TrainJob
from trainables.run_job import run_job

GOOD_AND_BAD = {"train": {"lr": {"choices": [0.02, 1e-7]}}, "search": {"early_stopping": False}}
STAGES = {
    "refit": lambda job: isinstance(job, TrainJob) and job.fold == REFIT,
    "test": lambda job: isinstance(job, EvaluationJob),
    "artifacts": lambda job: isinstance(job, ArtifactsJob),
}


def sabotage(monkeypatch, concerns, times, kind="failed"):
    """The first so many jobs that it concerns end in a failure."""
    failures = [Failure(kind, "OSError: stale file handle")] * times

    def run(job, link, threads):
        return failures.pop() if failures and concerns(job) else run_job(job, link, threads)

    monkeypatch.setattr("trainables.run_job.run_job", run)


def outcome(sweep):
    return sweep.best.number, sweep.best.mean, sweep.best.test, sweep.best.looks


@pytest.fixture
def undisturbed(jobs):
    (sweep,) = api.run(write_study(**GOOD_AND_BAD), name="undisturbed").sweeps
    jobs.clear()
    return outcome(sweep)


@pytest.mark.parametrize("stage", STAGES)
def test_a_passing_error_in_finalizing_repeats_that_job_alone(
    jobs, undisturbed, monkeypatch, stage
):
    sabotage(monkeypatch, STAGES[stage], MAX_TRIES - 1)
    assert outcome(*api.run("tiny.yaml").sweeps) == undisturbed
    counts = {name: sum(map(concerns, jobs)) for name, concerns in STAGES.items()}
    assert counts == dict.fromkeys(STAGES, 1) | {stage: MAX_TRIES}


@pytest.mark.parametrize("kind", ["failed", "lost", "out of memory"])
@pytest.mark.parametrize("stage", ["refit", "artifacts"])
def test_a_winner_that_cannot_be_finalized_stops_the_run_until_it_can(
    cli, jobs, undisturbed, monkeypatch, stage, kind
):
    sabotage(monkeypatch, STAGES[stage], 99, kind)
    stopped = cli("run", "tiny.yaml", "--json", status=1)
    (sweep,) = json.loads(stopped.stdout)["sweeps"]
    assert (sweep["state"], sweep["best"]) == ("failed", None)
    assert [each["state"] for each in sweep["candidates"]] == ["complete"] * 2
    assert "#0 has won, but could not be finalized: OSError: stale" in stopped.stderr

    jobs.clear()
    sabotage(monkeypatch, STAGES[stage], 0)
    assert outcome(*api.run("tiny.yaml").sweeps) == undisturbed
    assert len(jobs) == 3 and bool(jobs[0].checkpoint) == (stage != "refit")


@pytest.mark.parametrize("failures", [0, 1])
def test_an_idle_slot_refits_the_only_finalist_beside_its_folds(jobs, monkeypatch, failures):
    study = write_study(search={"candidates": 1})
    (alone,) = api.run(study, name="alone").sweeps
    jobs.clear()
    inline.install(monkeypatch, jobs, slots=8)
    sabotage(monkeypatch, STAGES["refit"], failures)
    (sweep,) = api.run(study).sweeps
    assert outcome(sweep) == outcome(alone)
    refits = [job for job in jobs if STAGES["refit"](job)]
    assert [job.checkpoint for job in refits] == [None] * (1 + failures)
    assert sweep.candidates[0].state == "complete"


def test_a_refit_that_ends_before_the_last_fold_is_not_trained_again(jobs, monkeypatch):
    inline.install(monkeypatch, jobs, slots=8)
    sabotage(monkeypatch, lambda job: isinstance(job, TrainJob) and job.fold == 2, 4, "lost")
    (sweep,) = api.run(write_study(search={"candidates": 1})).sweeps
    refits = [job for job in jobs if STAGES["refit"](job)]
    assert [job.checkpoint is None for job in refits] == [True, False]
    assert sweep.state == "finished"


def test_lost_logits_are_trained_again_after_an_early_refit(jobs, monkeypatch):
    study = write_study(search={"candidates": 1})
    (whole,) = api.run(study, name="whole").sweeps
    inline.install(monkeypatch, jobs, slots=8)
    monkeypatch.setattr(FoldLogits, "save", lambda *arguments: None)
    assert outcome(*api.run(study).sweeps) == outcome(whole)


def test_finalizing_again_under_a_deadline_does_not_search_again(jobs, monkeypatch):
    monkeypatch.setattr(Deadline, "left", property(lambda self: 60.0 - 3 * len(jobs)))
    sabotage(monkeypatch, STAGES["refit"], MAX_TRIES)
    (failed,) = api.run(write_study(search={"candidates": None}), time="1h").sweeps
    jobs.clear()
    (sweep,) = api.run("tiny.yaml", time="1h").sweeps
    assert (failed.state, sweep.best.number) == ("failed", failed.ranked()[0].number)
    assert len(jobs) == 4  # the probe, the refit, the test and the files


def test_a_child_waits_for_a_parent_that_cannot_be_finalized(jobs, workspace, monkeypatch):
    Path("child.yaml").write_text("from: tiny\ndata: {name: digits, limit: 200, folds: 1}")
    sabotage(monkeypatch, STAGES["refit"], MAX_TRIES)
    assert list(api.run(write_study(), "child.yaml").unavailable) == ["child"]
    assert not workspace.folder("child").exists
    assert api.run("tiny.yaml", "child.yaml").succeeded


def test_a_model_that_cannot_take_one_image_fails_before_the_search(cli, jobs):
    name = write_model()
    Path("net.py").write_text(Path("net.py").read_text().replace("(1))", "(1)).squeeze()"))
    said = cli("run", write_study(model={"name": name}), status=1).stderr
    assert "for 1 image the model must give (1, 10) logits" in said


def test_a_winner_whose_refit_always_diverges_gives_way_openly(cli, jobs, monkeypatch):
    sabotage(monkeypatch, STAGES["refit"], MAX_TRIES, "diverged")
    done = cli("run", write_study(**GOOD_AND_BAD))
    assert "#0 cannot win, because its final model diverged" in done.stderr
    assert "1 candidate stopped: final model:" in done.stdout and "Winner #1" in done.stdout


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[: len(content) // 2],
        lambda content: content[:128] + bytes(len(content) - 128),
    ],
    ids=["empty", "cut short", "zeros"],
)
def test_damaged_logits_are_trained_again(jobs, undisturbed, workspace, monkeypatch, damage):
    sabotage(monkeypatch, STAGES["refit"], MAX_TRIES)
    api.run("tiny.yaml")
    file = workspace.folder("tiny").path / "logits" / "0_1.npy"
    whole = file.read_bytes()
    file.write_bytes(damage(whole))
    jobs.clear()
    assert outcome(*api.run("tiny.yaml").sweeps) == undisturbed
    assert [job.fold for job in jobs if isinstance(job, TrainJob)] == [1, REFIT]
    assert file.read_bytes() == whole


def test_a_checkpoint_with_a_hole_is_not_trained_on(jobs, undisturbed, workspace, monkeypatch):
    sabotage(monkeypatch, STAGES["test"], MAX_TRIES)
    api.run("tiny.yaml")
    (file,) = workspace.folder("tiny").path.glob("checkpoints/*")
    content = np.fromfile(file, np.uint8)
    content[len(content) // 4 : len(content) // 2] = 0
    content.tofile(file)
    jobs.clear()
    assert outcome(*api.run("tiny.yaml").sweeps) == undisturbed
    assert jobs[0].checkpoint is None


def test_a_sweep_that_version_0_2_left_interrupted_goes_on_from_its_checkpoints(jobs, workspace):
    with tarfile.open(Path(__file__).with_name("fixtures") / "interrupted-0.2.0.tar.gz") as stored:
        stored.extractall(filter="data")
    (before,) = api.show("tiny")
    (after,) = api.run("tiny.yaml").sweeps
    assert (before.state, after.state, after.id) == ("interrupted", "finished", before.id)
    assert not [candidate.reason for candidate in after.candidates if candidate.reason]
    for earlier, later in zip(before.candidates, after.candidates, strict=False):
        assert later.rung_scores[: len(earlier.rung_scores)] == earlier.rung_scores
    assert isinstance(jobs[0], TrainJob) and jobs[0].checkpoint is not None


def test_a_training_without_a_result_yet_is_not_replaced_and_resumes(cli, jobs, monkeypatch):
    monkeypatch.setattr("trainables.training.loop.SNAPSHOT_SECONDS", 0)
    Path("broken").touch()
    third_epoch_fails = "self.option += 1; assert self.option < 3 or not os.path.exists('broken')"
    train = {"lr": 0.01, "batch_size": 999, "epochs": 5}
    study = write_study(
        data={"folds": 1}, model={"name": write_model(third_epoch_fails)}, train=train
    )
    cli("run", study, "--set", "train.lr=0.02", status=1)
    Path("broken").unlink()

    assert "train.lr: was 0.02, is now 0.01" in cli("run", study, status=2).stderr
    jobs.clear()
    cli("run", study, "--set", "train.lr=0.02")
    assert jobs[0].checkpoint is not None


def test_a_study_that_only_diverged_is_replaced_by_a_changed_one(cli, jobs):
    nan_later = "self.option += 1; images = images * (1 if self.option < 2 else float('nan'))"
    train = {"lr": 0.01, "batch_size": 999}
    study = write_study(model={"name": write_model(nan_later)}, train=train)
    cli("run", study, status=1)
    assert api.show("tiny")[0].candidates[0].epochs == 1
    write_model()
    cli("run", study)
