"""Whole sweeps through the command line, trained in this process."""

import json
import shutil
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest

from orchestrator import api
from orchestrator.run.deadline import Deadline
from tests import inline
from tests.records import check_records
from tests.studies import patterns, write_arrays, write_model, write_photos, write_study
from trainables.data.splits import TEST
from trainables.jobs import REFIT, ArtifactsJob, EvaluationJob, TrainJob
from trainables.models.catalogue import MetENetOptions
from trainables.training.device import pick_device


@pytest.fixture
def run(cli, jobs):
    def run(*words, status=0):
        jobs.clear()
        sweeps = json.loads(cli("run", *words, "--json", status=status).stdout)["sweeps"]
        return sweeps[0] if len(sweeps) == 1 else sweeps

    return run


def board(sweep):
    keys = ("params", "state", "folds", "epochs", "rung_scores", "loss")
    return [[candidate[key] for key in keys] for candidate in sweep["candidates"]]


def trials(jobs):
    return [job for job in jobs if isinstance(job, TrainJob) and job.fold != REFIT]


def test_the_json_contract(run, cli):
    sweep = run(write_study())
    assert (sweep["name"], sweep["state"], sweep["metric"]) == ("tiny", "finished", "accuracy")
    assert sweep["images"] == {"train": 240, "test": 60}
    assert sweep["classes"] == list("0123456789")
    assert [candidate["number"] for candidate in sweep["candidates"]] == [0, 1, 2, 3]
    best = sweep["best"]
    winner = sweep["candidates"][best["number"]]
    assert (winner["state"], winner["epochs"], winner["params"]) == ("complete", 9, best["params"])
    assert best["mean"] == pytest.approx(np.mean(winner["folds"]))
    assert best["std"] == pytest.approx(np.std(winner["folds"], ddof=1))
    assert {"accuracy", "f1"} <= best["test"].keys()
    assert json.loads(cli("show", "tiny", "--json").stdout) == {
        "sweeps": [sweep],
        "recommended": "tiny",
    }
    assert f"Winner #{best['number']}" in cli("show", "tiny").stdout
    assert all(word in cli("list").stdout for word in ("quickstart", "tiny", "finished"))
    table = api.results("tiny")
    assert table.loc[0, ["number", "train.lr"]].tolist() == [
        best["number"],
        *best["params"].values(),
    ]


def test_one_slot_and_one_seed_give_one_leaderboard(run):
    first, again = (run(write_study(), "--name", name) for name in "ab")
    assert board(first) == board(again)
    assert first["best"]["test"] == again["best"]["test"]
    other = run("tiny.yaml", "--set", "search.seed=1")
    assert board(other) != board(first)
    assert other["data"]["test_fingerprint"] == first["data"]["test_fingerprint"]


def test_folds_trained_ahead_score_as_they_would_in_turn(run, jobs, workspace, monkeypatch):
    study = write_study(search={"sampler": "random", "candidates": 6})
    in_full = run(study, "--name", "full", "--set", "search.early_stopping=false")
    inline.install(monkeypatch, jobs, slots=8)
    sweep = run(study)

    first_full_length = next(at for at, job in enumerate(trials(jobs)) if job.epochs == 3)
    assert trials(jobs)[first_full_length + 3].fold > 0  # handed out before any such score was in
    for candidate, alone in zip(sweep["candidates"], in_full["candidates"], strict=True):
        assert candidate["folds"] == alone["folds"][: len(candidate["folds"])]
        assert (candidate["state"] == "complete") == (len(candidate["folds"]) == 3)
    assert not sweep["best"]["shared_device"]
    inline.publish(workspace)
    check_records(workspace, "tiny")


def test_no_test_image_reaches_training_normalisation_or_selection(run, jobs, workspace):
    study = write_study(data={"path": write_arrays()})
    clean = run(study, "--name", "clean")
    tested = np.flatnonzero(workspace.folder("clean").split()["fold_ids"] == TEST)
    for job in [*trials(jobs), jobs[-3], jobs[-2].final, jobs[-1].final]:
        assert not np.intersect1d(tested, [*job.train, *job.validation]).size
        assert not np.intersect1d(job.train, job.validation).size
    assert [isinstance(job, EvaluationJob) for job in jobs].index(True) == len(jobs) - 2

    arrays = dict(np.load("images.npz"))
    arrays["images"][tested] = 255 - arrays["images"][tested] // 2
    write_arrays(**arrays)
    poisoned = run(study, "--name", "poisoned")

    assert poisoned["data"]["test_fingerprint"] != clean["data"]["test_fingerprint"]
    assert board(poisoned) == board(clean)
    assert poisoned["best"]["test"] != clean["best"]["test"]
    models = [next(workspace.folder(n).path.glob("winner-*/model")) for n in ("clean", "poisoned")]
    for name in ("weights.safetensors", "card.json"):
        assert (models[0] / name).read_bytes() == (models[1] / name).read_bytes()


def test_a_finished_sweep_is_only_printed_and_a_larger_budget_extends_it(run, jobs):
    first = run(write_study())
    assert run("tiny.yaml") == run("tiny.yaml", "--candidates", 2) == first
    assert not jobs

    longer = run("tiny.yaml", "--candidates", 10)
    assert len(longer["candidates"]) == 10
    assert [c["params"] for c in longer["candidates"][:4]] == [c[0] for c in board(first)]
    added = sum(c["epochs"] for c in longer["candidates"]) - sum(c[3] for c in board(first))
    assert sum(job.epochs - (1 if job.checkpoint else 0) for job in trials(jobs)) == added
    changed = longer["best"]["number"] != first["best"]["number"]
    assert longer["best"]["looks"] == 1 + changed
    assert sum(isinstance(job, EvaluationJob) for job in jobs) == changed


@pytest.mark.parametrize(
    ("change", "says"),
    [
        ("train.epochs=4", "train.epochs: was 3, is now 4"),
        ("data.seed=1", "data.seed: was 0, is now 1"),
        ("train.lr=0.5", "train.lr: was"),
        ("model.name=mlp", 'model.name: was "metenet"'),
    ],
)
def test_a_changed_study_is_refused(run, cli, change, says):
    run(write_study(), "--candidates", 1)
    said = cli("run", "tiny.yaml", "--set", change, status=2).stderr
    assert says in said and "--name" in said


def test_a_widened_range_continues_the_sweep_with_a_third_more_candidates(run, jobs):
    first = run(write_study(search={"candidates": 9}))
    words = ("tiny.yaml", "--set", "train.lr={low: 0.001, high: 0.3, log: true}")
    wider = run(*words)
    assert (wider["id"], wider["study"]["train"]["lr"]["high"]) == (first["id"], 0.3)
    assert [each["params"] for each in wider["candidates"][:9]] == [c[0] for c in board(first)]
    assert len(wider["candidates"]) == 12
    assert sum(job.epochs == 1 for job in trials(jobs)) == 3
    assert run(*words) == wider and not jobs


def test_narrowed_choices_keep_their_trials_and_are_tried_no_more(run, cli, workspace):
    model = {"filters": {"choices": [2, 4, 6]}}
    first = run(write_study(model=model, search={"candidates": 10}))
    assert {2, 6} <= {each["params"]["model.filters"] for each in first["candidates"]}
    narrow = {"lr": {"low": 0.01, "high": 0.02}}
    write_study(model={"filters": {"choices": [4, 8]}}, train=narrow, search={"candidates": 18})
    added = run("tiny.yaml")["candidates"][10:]
    assert len(added) == 8
    assert all(each["params"]["model.filters"] in (4, 8) for each in added)
    assert all(0.01 <= each["params"]["train.lr"] <= 0.02 for each in added)
    inline.publish(workspace)
    cli("report")
    assert "0.01 to 0.02" in Path("report/report.md").read_text()


def test_a_grid_that_gains_a_choice_tries_just_that(run):
    def study(*rates):
        return write_study(
            train={"lr": {"choices": rates}}, search={"sampler": "grid", "candidates": None}
        )

    run(study(0.01, 0.02))
    rates = [each["params"]["train.lr"] for each in run(study(0.02, 0.03))["candidates"]]
    assert rates == [0.01, 0.02, 0.03]


@pytest.mark.parametrize(("metric", "size"), [("accuracy", 200), ("balanced_accuracy", 19.5)])
def test_a_rare_class_makes_a_mean_over_classes_noisy(run, workspace, metric, size):
    labels = (np.arange(400) < 10).astype(int)
    np.savez("rare.npz", images=patterns(labels), labels=labels)
    data = {"name": None, "limit": None, "path": "rare.npz", "folds": 2, "test": "none"}
    run(write_study(data=data, search={"metric": metric, "candidates": 1}))
    assert workspace.folder("tiny").state().validation_size == pytest.approx(size)


def test_the_leaderboard_shows_a_pruned_candidates_gap_in_place_of_its_score(run, cli):
    sweep = run(write_study())
    winner, last = (api.show("tiny")[0].ranked()[at] for at in (0, -1))
    shown = cli("show", "tiny").stdout
    (row,) = (
        line for line in shown.splitlines() if line.startswith(f"{last.number} ") and "1×1" in line
    )
    gap = last.rung_scores[0] - winner.rung_scores[0]
    assert row.split()[1:3] == ["1×1", f"{gap:+.2%}".replace("-", "−")]
    assert f"vs #{sweep['best']['number']}" in shown


def test_changed_data_or_code_is_refused_but_moved_files_are_not(run, cli, jobs, tmp_path):
    study = write_study(data={"path": write_arrays()}, model={"name": write_model()})
    first = run(study)
    (tmp_path / "elsewhere").mkdir()
    for name in ("tiny.yaml", "net.py", "images.npz"):
        shutil.copy(name, "elsewhere")
    assert run("elsewhere/tiny.yaml") == first
    write_arrays(count=93)
    write_model("images = -images")
    said = cli("run", study, status=2).stderr
    assert "the images" in said and "its code has changed" in said


def test_stored_defaults_outlive_a_change_of_todays(run, jobs, monkeypatch):
    run(write_study(), "--candidates", 1)
    monkeypatch.setattr(MetENetOptions, "recipe_defaults", lambda self: {"warmup": 0.5})
    run("tiny.yaml", "--candidates", 2)
    assert {job.recipe.warmup for job in trials(jobs)} == {0.1}


def test_evicted_checkpoints_are_retrained_to_the_same_result(run, workspace):
    kept = run(write_study(search={"candidates": 7}), "--name", "kept")
    evicted = run("tiny.yaml", "--set", "search.checkpoint_gb=0.00017")
    assert board(evicted) == board(kept)
    sizes = [
        sum(file.stat().st_size for file in workspace.folder(name).path.glob("checkpoints/*"))
        for name in ("tiny", "kept")
    ]
    assert 0 < sizes[0] <= 170_000 < sizes[1]


def test_trials_that_send_no_checkpoint_are_retrained_to_the_same_result(run, jobs, monkeypatch):
    sending = run(write_study())
    assert any(job.checkpoint for job in trials(jobs))
    monkeypatch.setattr("trainables.training.loop._CHECKPOINT_BYTES_PER_SECOND", 1)
    assert board(run(write_study("retrained"))) == board(sending)
    assert not any(job.checkpoint for job in trials(jobs))


def test_a_run_names_its_device_and_precision_once(cli, jobs):
    assert cli("run", write_study()).stderr.count(f"Device: {pick_device().describe()}.") == 1


def test_without_ranges_or_early_stopping_everything_trains_in_full(run):
    assert [c["epochs"] for c in run(write_study("one", train={"lr": 0.01}))["candidates"]] == [9]
    full = run(write_study(search={"early_stopping": False, "candidates": 2, "metric": "loss"}))
    assert [candidate["epochs"] for candidate in full["candidates"]] == [9, 9]
    assert full["best"]["mean"] == min(fmean(c["folds"]) for c in full["candidates"]) > 0


def test_one_split_scores_its_own_model_and_no_test_set_scores_none(run, jobs):
    sweep = run(write_study(data={"folds": 1, "test": "none"}))
    assert (jobs[-1].final.fold, bool(jobs[-1].final.checkpoint)) == (0, True)
    assert (sweep["best"]["test"], sweep["images"]["test"], sweep["best"]["looks"]) == (None, 0, 0)


def test_with_patience_the_refit_trains_to_the_median_best_epoch(run, jobs, workspace):
    run(write_study(train={"lr": 0.02, "epochs": 40, "patience": 1}))
    (winner,) = workspace.folder("tiny").state().candidates
    best_epochs = [winner.trial(fold).latest.best_epoch for fold in range(3)]
    assert (jobs[-1].final.fold, len(jobs[-1].final.train)) == (REFIT, 240)
    assert jobs[-1].final.epochs == np.median(best_epochs) < 40


def test_a_model_that_does_not_fit_fails_and_the_search_goes_on(run):
    model = {"name": "classic-cnn", "depth": {"choices": [2, 1]}}
    failed, complete = run(write_study(model=model, train={"lr": 0.01}))["candidates"]
    assert (failed["state"], complete["state"]) == ("failed", "complete")
    assert "images of 8×8 are too small" in failed["reason"]


@pytest.mark.parametrize("error", ["RuntimeError()", "OSError(28, 'No space left on device')"])
def test_a_refit_that_fails_for_an_outside_cause_is_retried_alone(run, cli, jobs, error):
    Path("broken").touch()
    model = write_model(f"if len(images) == 240 and os.path.exists('broken'): raise {error}")
    cli("run", write_study(model={"name": model}, train={"lr": 0.01, "batch_size": 999}), status=1)
    Path("broken").unlink()
    assert run("tiny.yaml")["candidates"][0]["state"] == "complete"
    assert [type(job) for job in jobs] == [TrainJob, EvaluationJob, ArtifactsJob]


def test_max_parameters_rules_candidates_out_before_they_train(run):
    study = write_study(model={"filters": {"low": 1, "high": 16}}, search={"max_parameters": 5000})
    sizes = [candidate["parameters"] for candidate in run(study)["candidates"]]
    assert len(sizes) == 4 and max(sizes) <= 5000
    refused = run(study, "--name", "none", "--set", "search.max_parameters=5", status=1)
    assert "ruled out every candidate" in refused["error"]


def test_variants_run_together_and_one_without_data_is_named(run, cli):
    variants = {"a": {}, "b": {"model": "mlp"}, "gone": {"data": {"name": "voc2006"}}}
    study = write_study(variants=variants, search={"candidates": 1})
    assert run(study, "--only", "b")["name"] == "tiny/b"
    assert [each["state"] for each in run(study, status=1)] == ["finished"] * 2 + ["unavailable"]
    assert "tiny/gone cannot run: VOC 2006 has no" in cli("run", study, status=1).stderr
    assert "Did you mean 'gone'" in cli("run", study, "--only", "gon", status=2).stderr


def test_from_waits_for_its_parent_in_the_same_command(run):
    Path("child.yaml").write_text("from: tiny\ndata: {name: digits, limit: 200, folds: 1}")
    child, parent = run("child.yaml", write_study())
    assert child["study"]["inherited"] == {"name": "tiny", "values": "winner"}
    assert child["study"]["train"]["lr"] == parent["best"]["params"]["train.lr"]


def test_from_keeps_earlier_images_in_their_fold_of_a_grown_folder(run, workspace):
    run(write_study(data={"path": write_photos("photos")}), "--candidates", 1)
    write_photos("photos", seed=1)
    Path("grown.yaml").write_text("from: tiny\ndata: {path: photos, folds: 3, size: 8}")
    assert run("grown.yaml")["images"] == {"train": 96, "test": 24}
    before, after = (workspace.folder(name).split() for name in ("tiny", "grown"))
    fold_ids = dict(zip(after["ids"], after["fold_ids"], strict=True))
    assert [fold_ids[name] for name in before["ids"]] == before["fold_ids"].tolist()
    run(workspace.folder("grown").winner(0) / "evidence/study.yaml")
    assert workspace.folder("study").split()["fold_ids"].tolist() == after["fold_ids"].tolist()


def test_time_alone_can_limit_a_search(run, jobs, monkeypatch):
    monkeypatch.setattr(Deadline, "left", property(lambda self: 99.0 - 3 * len(jobs)))
    sweep = run(write_study(search={"candidates": None}), "--time", "1h")
    assert 8 < len(sweep["candidates"]) < 33
    assert sweep["state"] == "finished"


def test_a_dry_run_forecasts_and_writes_nothing(cli, workspace):
    said = cli("run", write_study(), "--dry-run").stdout
    assert all(words in said for words in ("3 epochs × 3 folds", "Slots:", "Forecast:", "MB"))
    assert not workspace.root.exists()


@pytest.mark.parametrize(
    ("words", "says"),
    [
        (["run", "quikstart"], "Did you mean 'quickstart'?"),
        (["run", "quickstart", "--time", "30"], "needs a number and a unit"),
        (["run", "quickstart", "--set", "lr"], "key=value"),
        (["run", "quickstart", "--set", "trian.lr=1"], "Did you mean 'train'?"),
        (["run", "quickstart", "--set", "data=3"], "data: should be a valid dictionary"),
        (["run", "quickstart", "--name", ".."], "cannot be a name"),
        (["run", "quickstart", "--set", "data.limit=20"], "fall short"),
        (["show", "nothing"], "has no sweep 'nothing'"),
    ],
)
def test_bad_input_exits_2(cli, jobs, words, says):
    assert says in cli(*words, status=2).stderr
