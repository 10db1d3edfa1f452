import shutil
from pathlib import Path

import pytest

from orchestrator import api
from orchestrator.state.workspace import Workspace
from orchestrator.tracking import publisher, store
from orchestrator.tracking.location import Location
from orchestrator.tracking.reader import find_winner
from tests import inline
from tests.records import check_records, runs_by_key
from tests.studies import patterns, write_model, write_study


def test_mlflow_holds_the_whole_sweep(jobs, workspace):
    (sweep,) = api.run(write_study(description="<b>*tiny*</b>")).sweeps
    inline.publish(workspace)

    runs = check_records(workspace, "tiny")
    top = runs["sweep"]
    assert top.data.params["search.seed"] == "0"
    assert top.data.metrics["test_accuracy"] == sweep.best.test["accuracy"]
    assert top.data.tags["data.fingerprint"] == sweep.data.fingerprint
    assert {"environment.torch", "environment.driver"} <= top.data.tags.keys()
    assert "&#60;b&#62;&#42;tiny" in top.data.tags["mlflow.note.content"]
    fold = runs[f"{sweep.best.number}/0"]
    assert {"epoch/train_loss", "epoch/val_accuracy", "epoch/lr"} <= fold.data.metrics.keys()
    assert float(fold.data.params["train.lr"]) == sweep.best.params["train.lr"]
    published = find_winner(Location.of(workspace), "tiny")
    assert published.summary.candidates == sweep.candidates


def test_publishing_survives_being_cut_off_anywhere(jobs, workspace, monkeypatch):
    api.run(write_study())
    monkeypatch.setattr(publisher, "_CANDIDATES", 1)
    location, folder = Location.of(workspace), workspace.folder("tiny")
    for rounds in (1, 3, 2):
        cut_off = publisher.Publisher(store.connect(location), location, folder)
        for _ in range(rounds):
            cut_off.publish(alive=True)
    cut_off.abandon()
    assert "RUNNING" not in {run.info.status for run in runs_by_key(workspace, "tiny").values()}
    inline.publish(workspace)
    api.run("tiny.yaml", candidates=7)
    inline.publish(workspace)
    check_records(workspace, "tiny")


def test_a_failure_is_recorded_with_its_traceback(jobs, workspace):
    model = {"name": write_model("1 / self.option"), "option": {"choices": [0, 1], "default": 0}}
    api.run(write_study(model=model, train={"lr": 0.01}))
    inline.publish(workspace)
    failed = check_records(workspace, "tiny")["0"]
    assert (failed.info.status, failed.data.tags["sweep.state"]) == ("FAILED", "failed")
    trace = Path(failed.info.artifact_uri.removeprefix("file://"), "traceback.txt").read_text()
    assert "1 / self.option" in trace


@pytest.mark.parametrize("name", ["moved", "a 100% new? place"])
def test_a_moved_workspace_still_works(jobs, workspace, tmp_path, monkeypatch, cli, name):
    api.run(write_study(), candidates=1)
    inline.publish(workspace)
    shutil.move(workspace.root, tmp_path / name)
    monkeypatch.setenv("SWEEP_HOME", str(tmp_path / name))
    monkeypatch.setenv("SWEEP_OWNER", "another")
    # MLflow remembers each run's folder for the life of a process, which a move would not span.
    monkeypatch.setattr("mlflow.tracking._tracking_service.utils._artifact_repos_cache", {})

    assert api.load_winner("tiny").card.classes == list("0123456789")
    from mlflow import pyfunc

    model = pyfunc.load_model(api.show("tiny")[0].best.model_uri)
    assert model.predict(patterns([0, 1], 20, 1)).shape == (2, 10)
    api.run("tiny.yaml", candidates=3)
    cli("sync")
    check_records(Workspace.default(), "tiny")
    assert not workspace.root.exists()


def test_delete_removes_one_sweep_everywhere(jobs, workspace, cli):
    for name in ("it's", "kept"):
        api.run(write_study(), name=name, candidates=1)
    inline.publish(workspace)
    cli("delete", "it's")
    assert [folder.name for folder in workspace.folders()] == ["kept"]
    assert len(list(workspace.root.glob("artifacts/**/weights.safetensors"))) == 1
    assert "has no sweep" in cli("predict", "it's", "tiny.yaml", status=2).stderr
    check_records(workspace, "kept")


def test_a_sweep_named_like_a_study_is_used_and_deleted_alone(jobs, workspace, cli):
    api.run(write_study(), candidates=1)
    api.run(write_study(variants={"a": {}}), candidates=1)
    inline.publish(workspace)
    assert len(api.load_winner("tiny").card.classes) == 10
    cli("delete", "tiny")
    assert [folder.name for folder in workspace.folders()] == ["tiny/a"]


def test_delete_takes_a_failed_attempt_with_it(jobs, workspace, cli):
    for forward in ("raise ValueError", "pass"):
        api.run(write_study(model={"name": write_model(forward)}), candidates=1)
        inline.publish(workspace)
    cli("delete", "tiny")
    assert "has no sweeps yet" in cli("report", status=2).stderr
