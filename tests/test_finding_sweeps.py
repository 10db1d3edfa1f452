"""A name means the workspace's own sweep and its current winner, whatever MLflow holds."""

import json
import shutil
from pathlib import Path

import pytest

from orchestrator import api
from orchestrator.state.workspace import Workspace
from orchestrator.tracking.location import Location, receipt_files
from orchestrator.tracking.published import published_sweeps
from orchestrator.tracking.reader import find_sweeps, find_winner
from tests import inline
from tests.records import check_records
from tests.studies import write_model, write_photos, write_study

# The first candidate barely learns, so the second replaces it as the winner.
RATES = {"train": {"lr": {"choices": [1e-7, 0.02], "default": 1e-7}}}


@pytest.fixture
def project(jobs, tmp_path, monkeypatch):
    """Switches between workspaces that share one store."""
    inline.empty_store(Workspace(tmp_path / "server"))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/server/mlflow.db")

    def enter(name):
        monkeypatch.setenv("SWEEP_HOME", str(tmp_path / name))
        return Location.of(Workspace.default())

    return enter


def run_on(*classes):
    data = {"path": write_photos("-".join(classes), 30, classes)}
    return api.run(write_study(data=data), candidates=1).sweeps[0]


def extend():
    (sweep,) = api.run("tiny.yaml", candidates=2).sweeps
    assert sweep.best.number == 1
    return sweep


def winner_in(sweep):
    """By the files that would be used, and not by what is said about them."""
    return 1 if "lr: 0.02" in sweep.winning_study else 0


def test_two_projects_with_one_name_each_get_their_own_sweep(project, cli):
    project("first")
    first = run_on("ant", "bee")
    cli("sync")
    project("second")
    second = run_on("bolt", "nut")
    assert api.load_winner("tiny").card.classes == ["bolt", "nut"]

    location = project("first")
    for name in ("tiny", f"{first.owner}/tiny", f"tiny@{first.id[:8]}"):
        assert api.load_winner(name).card.classes == ["ant", "bee"]
        assert [sweep.id for sweep in find_sweeps(location, [name])] == [first.id]
    assert [sweep.id for sweep in find_sweeps(location)] == [first.id]
    assert api.load_winner(f"tiny@{second.id[:8]}").card.classes == ["bolt", "nut"]

    location = project("third")
    names = [f"tiny@{each.id[:8]}" for each in (first, second)]
    for words in (("predict", "tiny", "ant-bee"), ("report", "tiny"), ("report", "tiny@0000")):
        refusal = cli(*words, status=2).stderr
        assert all(name in refusal for name in names)
    assert api.load_winner(f"{first.owner}/{names[0]}").card.classes == ["ant", "bee"]
    assert [sweep.summary.name for sweep in find_sweeps(location)] == names

    project("second")
    cli("delete", "tiny")
    project("third")
    assert api.load_winner("tiny").card.classes == ["ant", "bee"]


def test_a_failed_attempt_makes_no_name_ambiguous(project, cli):
    project("first")
    for forward in ("raise ValueError", "pass"):
        (sweep,) = api.run(write_study(model={"name": write_model(forward)}), candidates=1).sweeps
        cli("sync")
    assert find_winner(project("second"), "tiny").id == sweep.id


@pytest.mark.parametrize("find", [find_winner, lambda at, name: find_sweeps(at, [name])[0]])
def test_mlflow_is_caught_up_first(jobs, workspace, find):
    location = Location.of(workspace)
    api.run(write_study(**RATES), candidates=1)
    inline.empty_store(workspace)
    assert winner_in(find(location, "tiny")) == 0
    extend()
    assert winner_in(find(location, "tiny")) == 1
    check_records(workspace, "tiny")


def test_a_running_sweep_gives_the_winner_that_mlflow_lacks(jobs, workspace):
    location = Location.of(workspace)
    api.run(write_study(**RATES), candidates=1)
    inline.publish(workspace)
    extend()
    with workspace.folder("tiny").held():
        assert winner_in(find_winner(location, "tiny")) == 1
        assert [winner_in(sweep) for sweep in find_sweeps(location)] == [1]
    assert [winner_in(sweep) for sweep in published_sweeps(location)] == [0]


def test_a_winner_is_used_while_the_server_is_down(jobs, workspace, cli, monkeypatch, caplog):
    from tests.test_faults import free_port

    run_on("ant", "bee")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{free_port()}")
    assert len(json.loads(cli("predict", "tiny", "ant-bee", "--json").stdout)) == 30
    assert "sweep sync" in caplog.text
    assert api.evaluate("tiny", "ant-bee").images
    assert "cannot be used" in cli("report", status=1).stderr


def test_an_older_copy_of_a_workspace_does_not_set_the_server_back(project, cli):
    project("head")
    api.run(write_study(**RATES), candidates=1)
    shutil.copytree("head", "home")
    extend()
    cli("sync")
    location = project("home")
    assert winner_in(find_winner(location, "tiny")) == 0
    assert "has more of it" in cli("sync").stdout
    assert winner_in(find_winner(project("elsewhere"), "tiny")) == 1


def test_lost_files_are_replaced_from_the_other_side(jobs, workspace, cli, monkeypatch):
    api.run(write_study(), candidates=1)
    inline.publish(workspace)
    folder = workspace.folder("tiny")
    for content in (b"", b'{"event": 1', b"\0" * 40):
        receipt_files(folder)[0].write_bytes(content)
        assert api.show("tiny")[0].best.model_uri is None
        cli("sync")
        assert api.show("tiny")[0].best.model_uri

    shutil.rmtree(folder.winner(0))
    assert len(api.load_winner("tiny").card.classes) == 10
    inline.empty_store(Workspace(Path("other")))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{Path('other/mlflow.db').resolve()}")
    assert "cannot read the winner" in cli("export", "tiny", "--out=a.onnx", status=1).stderr
