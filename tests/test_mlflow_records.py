"""What MLflow's screens are drawn from, and what happens when people edit it there."""

import csv
import math
import socket
import tarfile
from contextlib import closing
from pathlib import Path

import pytest
from mlflow import pyfunc

from orchestrator import api
from orchestrator.tracking import store
from orchestrator.tracking.descriptions import LONGEST, with_notes
from orchestrator.tracking.location import Location, Receipt
from orchestrator.tracking.publisher import Publisher
from orchestrator.tracking.sync import BackgroundSync
from tests import inline
from tests.records import check_records, runs_by_key
from tests.studies import patterns, write_photos, write_study
from trainables.errors import InputError
from trainables.run_job import run_job

NOTE = "mlflow.note.content"
# The first candidate is poor, so that an extension replaces the winner.
POOR_THEN_GOOD = {"train": {"lr": {"choices": [1e-6, 0.02], "default": 1e-6}}}


@pytest.fixture
def client(jobs, workspace):
    inline.empty_store(workspace)
    return store.connect(Location.of(workspace))


def artifacts(run):
    folder = Path(run.info.artifact_uri.removeprefix("file://"))
    return {file.relative_to(folder).as_posix(): file for file in folder.rglob("*.*")}


def models(client):
    return {each.name: each for each in client.search_logged_models(store.experiments(client))}


def test_runs_sort_and_compare_as_the_leaderboard_does(client, workspace):
    (sweep,) = api.run(write_study(search={"candidates": 9})).sweeps
    inline.publish(workspace)
    runs, ranked = check_records(workspace, "tiny"), sweep.ranked()

    by_score = client.search_runs(store.experiments(client), order_by=["metrics.val_accuracy DESC"])
    scored = {run.data.tags[store.KEY] for run in by_score if "val_accuracy" in run.data.metrics}
    assert scored == {"sweep", *(str(each.number) for each in ranked if each.state == "complete")}
    for each in ranked:
        run, label = runs[str(each.number)], "winner" if each is ranked[0] else each.state
        assert run.info.run_name == f"#{each.number} {label} · tiny"
        assert run.data.metrics["accuracy_at_1x1"] == each.rung_scores[0]
        assert (run.data.params["sweep"], run.data.params["model"]) == ("tiny", "metenet")
        assert run.inputs.dataset_inputs[0].dataset.name == "digits"
        assert {each.step for each in run.data.to_proto().metrics} == {0}
        assert run.info.end_time - run.info.start_time == round(1000 * each.seconds)

    files = artifacts(runs["sweep"])
    figures = {"search-progress", "score-against-parameters"}
    figures |= {f"winner-{sweep.best.number}-{name}" for name in ("confusion", "curves")}
    assert {f"figures/{name}.png" for name in figures} <= files.keys()
    rows = list(csv.DictReader(files["leaderboard.csv"].read_text().splitlines()))
    assert [int(row["Candidate"]) for row in rows] == [each.number for each in ranked]


def test_a_folds_score_is_the_reports_and_its_duration_the_time_it_trained(client, workspace):
    (sweep,) = api.run(write_study(train={"lr": 0.03, "epochs": 30, "patience": 2})).sweeps
    inline.publish(workspace)
    runs, (state,) = runs_by_key(workspace, "tiny"), workspace.folder("tiny").state().candidates
    folds = [runs[f"0/{fold}"] for fold in range(3)]
    assert [run.data.metrics["fold_accuracy"] for run in folds] == sweep.candidates[0].folds
    assert any(run.data.metrics["best_epoch"] < run.data.metrics["epochs"] for run in folds)
    for fold, run in enumerate(folds):
        assert run.info.end_time - run.info.start_time == round(1000 * state.trial(fold).seconds)


def test_the_winner_is_a_logged_model_and_a_replaced_one_says_so(client, workspace, monkeypatch):
    monkeypatch.setattr(
        "mlflow.tracking._tracking_service.utils._tracking_uri", client.tracking_uri
    )
    for candidates in (1, 2):
        (sweep,) = api.run(write_study(**POOR_THEN_GOOD), candidates=candidates).sweeps
        inline.publish(workspace)
    runs, logged = check_records(workspace, "tiny"), models(client)
    former, winner = logged["tiny #0"], logged["tiny #1"]
    assert len(logged) == 2
    assert [runs[key].info.run_name for key in "01"] == [
        "#0 former winner · tiny",
        "#1 winner · tiny",
    ]
    assert "No longer the winner" in former.tags[NOTE] and "winner of" not in former.tags[NOTE]
    assert "0, 1, 2" in winner.tags[NOTE] and winner.model_uri in winner.tags[NOTE]
    assert {m.key: m.value for m in winner.metrics}["test_accuracy"] == sweep.best.test["accuracy"]
    assert [each.model_id for each in runs["1"].outputs.model_outputs] == [winner.model_id]
    for model in (former, winner):
        assert pyfunc.load_model(model.model_uri).predict(patterns([0, 1], 8, 1)).shape == (2, 10)


def test_statuses_follow_an_interruption_and_a_resumption(client, workspace, monkeypatch):
    def statuses():
        runs = runs_by_key(workspace, "tiny")
        return [runs[key].info.status for key in ("sweep", "0", "1", "2")], runs["0"].info.run_name

    def interrupt_the_third_candidate(job, link, threads):
        if len(workspace.folder("tiny").state().candidates) == 3:
            Publisher(client, Location.of(workspace), workspace.folder("tiny")).publish_all(True)
            seen.append(statuses())
            raise KeyboardInterrupt
        return run_job(job, link, threads)

    seen = []
    monkeypatch.setattr("trainables.run_job.run_job", interrupt_the_third_candidate)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            api.run(write_study())
        inline.publish(workspace)
        assert statuses() == (["KILLED", "FINISHED", "FINISHED", "KILLED"], "#0 pruned · tiny")
    assert seen == [(["RUNNING", "SCHEDULED", "SCHEDULED", "RUNNING"], "#0 waiting · tiny")] * 2


def test_notes_and_names_that_people_type_survive_an_extension(client, workspace):
    api.run(write_study(**POOR_THEN_GOOD), candidates=1)
    inline.publish(workspace)
    runs = runs_by_key(workspace, "tiny")
    for run in (runs["sweep"], runs["0"]):
        edited = run.data.tags[NOTE].replace("\n\n", " In *between*.\n\n", 1)
        client.set_tag(run.info.run_id, NOTE, f"First.\n\n{edited}\n\nLast.")
        client.update_run(run.info.run_id, name="Mine")
    api.run("tiny.yaml", candidates=2)
    inline.publish(workspace)
    runs = check_records(workspace, "tiny")
    for run in (runs["sweep"], runs["0"]):
        assert all(
            run.data.tags[NOTE].count(each) == 1 for each in ("First.", "*between*", "Last.")
        )
        assert run.info.run_name == "Mine"
        assert "candidate 0" not in run.data.tags[NOTE]
    assert "[candidate 1]" in runs["sweep"].data.tags[NOTE]


def test_a_long_note_displaces_our_text_and_is_never_cut():
    note = "n" * (LONGEST - 7)
    assert with_notes(["ours", "more"], f"old\n\n{note}", ["old"]) == (f"ours\n\n{note}", ["ours"])


@pytest.mark.parametrize(
    ("current", "note"),
    [
        ("Use as the baseline.\n\n**Won.**\n\nbaseline", "Use as the baseline."),
        ("**Won.** Good!\n\nbaseline", "Good!"),
        (
            "**Running**, at 2 candidates. Candidate 0 leads, with 9% after 1 fold.\nHm",
            "Hm",
        ),
    ],
)
def test_a_note_is_told_from_our_own_text(current, note):
    assert with_notes(["New."], current, ["**Won.**", "baseline"])[0] == f"New.\n\n{note}"


def test_a_deleted_experiment_comes_back_with_one_sweep_alone(client, workspace, cli):
    api.run(write_study(variants={"gone": {}, "kept": {}}), candidates=1)
    inline.publish(workspace)
    runs, experiment = runs_by_key(workspace, "tiny/kept"), client.get_experiment_by_name("tiny")
    client.rename_experiment(experiment.experiment_id, "Old")
    client.delete_experiment(experiment.experiment_id)
    cli("delete", "tiny/gone")
    assert len(list(workspace.root.glob("artifacts/**/weights.safetensors"))) == 1
    cli("report")
    active = {run.info.run_id for run in client.search_runs(store.experiments(client))}
    assert active == {run.info.run_id for run in runs.values()}


def test_a_figure_that_cannot_be_drawn_holds_nothing_else_up(client, workspace, cli):
    api.run(write_study(), candidates=1)
    (workspace.folder("tiny").winner(0) / "evidence" / "pictures.npz").write_bytes(b"")
    cli("sync")
    check_records(workspace, "tiny")


def test_a_sweeps_page_is_written_ahead_of_a_backlog(client, workspace, monkeypatch):
    api.run(write_study())
    folder = workspace.folder("tiny")
    with closing(folder.ledger()) as ledger:
        ledger.append("started", {})
    monkeypatch.setattr("orchestrator.tracking.publisher._CANDIDATES", 1)
    publisher = Publisher(client, Location.of(workspace), folder)
    assert not publisher.publish(alive=True)
    assert Receipt.read(Location.of(workspace), folder).page
    assert runs_by_key(workspace, "tiny")["sweep"].data.tags[NOTE].startswith("**Running**")
    publisher.abandon()
    assert runs_by_key(workspace, "tiny")["sweep"].data.tags[NOTE].startswith("**Interrupted**")


def test_a_renamed_experiment_is_extended_and_deleted_in_place(client, workspace, cli):
    api.run(write_study(), candidates=1)
    inline.publish(workspace)
    experiment = client.get_experiment_by_name("tiny").experiment_id
    client.rename_experiment(experiment, "For the paper")
    api.run("tiny.yaml", candidates=3)
    cli("sync")
    assert {run.info.experiment_id for run in check_records(workspace, "tiny").values()} == {
        experiment
    }
    assert client.get_experiment_by_name("tiny") is None

    cli("delete", "tiny")
    assert not client.search_runs([experiment]) and not models(client)
    assert not [file for file in (workspace.root / "artifacts").rglob("*") if file.is_file()]
    assert not [key for key in client.get_experiment(experiment).tags if "candidates" in key]


def test_deleted_runs_stay_deleted_unless_a_report_needs_them(client, workspace, cli):
    (sweep,) = api.run(write_study()).sweeps
    inline.publish(workspace)
    runs = runs_by_key(workspace, "tiny")
    for key in runs.keys() - {"sweep"}:
        client.delete_run(runs[key].info.run_id)
    client.delete_logged_model(*(each.model_id for each in models(client).values()))
    cli("sync")
    assert runs_by_key(workspace, "tiny").keys() == {"sweep", str(sweep.best.number)}
    assert len(models(client)) == 1

    client.delete_experiment(runs["sweep"].info.experiment_id)
    cli("report")
    assert check_records(workspace, "tiny").keys() == runs.keys()
    cli("delete", "tiny")
    assert not list(workspace.root.glob("artifacts/**/weights.safetensors"))


def test_the_named_experiment_takes_every_study(client, workspace, monkeypatch, cli):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "/Users/me/sweeps")
    for name in "ab":
        api.run(write_study(name), candidates=1)
    inline.publish(workspace)
    monkeypatch.delenv("MLFLOW_EXPERIMENT_NAME")
    cli("sync")
    assert {each.name for each in client.search_experiments()} == {"Default", "/Users/me/sweeps"}
    check_records(workspace, "a")


@pytest.mark.parametrize("shared", [False, True])
def test_a_users_images_reach_a_remote_server_only_if_the_study_says_so(
    client, workspace, monkeypatch, shared
):
    data = {"name": None, "limit": None, "path": write_photos("photos"), "share_pictures": shared}
    api.run(write_study(data=data, train={"lr": 1e-7}))
    monkeypatch.setattr(Location, "remote", True)
    monkeypatch.setattr(
        "orchestrator.tracking.experiments._named", lambda *_: client.get_experiment("0")
    )
    inline.publish(workspace)
    sent = {file.name.rpartition("-")[2] for file in (workspace.root / "artifacts").rglob("*")}
    assert "confusion.png" in sent
    assert ("mistakes.png" in sent) == ("pictures.npz" in sent) == shared


@pytest.mark.parametrize(
    "uri", ["./mlruns", "file:///mlruns", "ftp://host", "http://", "mysql://host/db"]
)
def test_a_store_that_can_never_work_is_an_error(workspace, monkeypatch, uri):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    with pytest.raises(InputError, match="Set MLFLOW_TRACKING_URI"):
        BackgroundSync(workspace, print).check_access()


def test_sync_brings_the_records_of_version_0_2_up_to_date(jobs, workspace, cli, monkeypatch):
    with tarfile.open(Path(__file__).with_name("fixtures") / "workspace-0.2.0.tar.gz") as stored:
        stored.extractall(filter="data")
    monkeypatch.setattr("mlflow.tracking._tracking_service.utils._artifact_repos_cache", {})
    client, (sweep,) = store.connect(Location.of(workspace)), api.show("tiny")
    before = runs_by_key(workspace, "tiny")
    top = before["sweep"]
    client.set_tag(top.info.run_id, NOTE, top.data.tags[NOTE] + "\n\nSee the lab book.")
    kept = before[str(sweep.ranked()[1].number)].info
    client.update_run(kept.run_id, name=f"{kept.run_name} KEEP")

    cli("sync")
    runs = check_records(workspace, "tiny")
    assert {key: run.info.run_id for key, run in runs.items()} == {
        key: run.info.run_id for key, run in before.items()
    }
    description = runs["sweep"].data.tags[NOTE]
    assert "See the lab book." in description and "\\" not in description
    assert runs["sweep"].data.metrics["cv_accuracy"] == sweep.best.mean
    assert runs[str(sweep.best.number)].info.run_name == f"#{sweep.best.number} winner · tiny"
    assert runs[str(sweep.ranked()[1].number)].info.run_name.endswith("KEEP")
    for key in (str(sweep.ranked()[-1].number), "0/0"):
        assert math.isnan(runs[key].data.metrics["val_accuracy"])
    assert f"figures/winner-{sweep.best.number}-confusion.png" in artifacts(runs["sweep"])
    old, new = sweep.best.model_uri, api.show("tiny")[0].best.model_uri
    images = patterns([0, 1], 8, 1)
    assert old != new and len(models(client)) == 1
    assert pyfunc.load_model(old).predict(images) == pytest.approx(
        pyfunc.load_model(new).predict(images)
    )


def test_a_second_sync_writes_nothing_but_the_summary(client, workspace, monkeypatch):
    api.run(write_study())
    inline.publish(workspace)
    for call in ("log_batch", "set_terminated", "create_run", "log_inputs", "log_model_artifacts"):
        monkeypatch.setattr(type(client), call, lambda *sent: pytest.fail(f"sent {sent[1:]}"))
    inline.publish(workspace)
    check_records(workspace, "tiny")


def test_ui_refuses_a_port_that_is_taken(cli, workspace):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        refused = cli("ui", "--port", taken.getsockname()[1], status=2)
    assert "Name another with --port" in refused.stderr and "http" not in refused.output
