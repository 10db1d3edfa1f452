"""`sweep delete` asks on a terminal, and can be repeated from wherever it stopped."""

import os
import pty
import subprocess
from pathlib import Path

import pytest

from orchestrator import api
from orchestrator.state.workspace import Workspace
from orchestrator.tracking import deletion
from orchestrator.tracking.location import Location
from orchestrator.tracking.published import published_sweeps
from tests import inline
from tests.processes import PATIENCE, SWEEP
from tests.studies import write_model, write_study


def on_a_terminal(*words, answer=""):
    ours, theirs = pty.openpty()
    try:
        os.write(ours, f"{answer}\n".encode())
        command = [*SWEEP, *words]
        return subprocess.run(
            command, stdin=theirs, capture_output=True, text=True, timeout=PATIENCE
        )
    finally:
        os.close(ours)
        os.close(theirs)


def assert_nothing_is_left(workspace):
    assert not [*workspace.root.glob("sweeps/*"), *workspace.root.glob("artifacts/*")]
    assert not published_sweeps(Location.of(workspace))


def test_a_terminal_is_asked_and_told_what_goes_and_what_depends_on_it(jobs, workspace, cli):
    model = {"name": write_model()}
    api.run(write_study(model=model, variants={"a": {}, "b": {}}), candidates=1)
    for name, parent in (("child", "tiny/a"), ("grandchild", "child")):
        Path(f"{name}.yaml").write_text(f"from: {parent}\ndata: {{name: digits, limit: 300}}")
        api.run(f"{name}.yaml", folds=1)

    refused = on_a_terminal("delete", "tiny")
    assert refused.returncode == 1
    for words in ("tiny/a (0.", "tiny/b (0.", "its model's code from tiny/a", "grandchild takes"):
        assert words in refused.stderr
    assert len(workspace.folders()) == 4

    assert "Warning" not in on_a_terminal("delete", "tiny/b", answer="y").stderr
    assert on_a_terminal("delete", "grandchild", "--yes").returncode == 0
    assert "child takes its values" in cli("delete", "tiny").stderr
    assert [folder.name for folder in workspace.folders()] == ["child"]


@pytest.mark.parametrize("removals", [0, 2, 6])
def test_an_interrupted_delete_is_finished_by_the_next(jobs, workspace, cli, monkeypatch, removals):
    api.run(write_study(), candidates=1)
    inline.publish(workspace)
    remove, allowed = deletion.remove, iter(range(removals))

    def interrupted(path):
        if next(allowed, None) is None:
            raise KeyboardInterrupt
        remove(path)

    with monkeypatch.context() as patch:
        patch.setattr(deletion, "remove", interrupted)
        cli("delete", "tiny", status=130)
    assert "sweep delete tiny" in cli("list").stderr
    assert "no sweeps yet" in cli("report", "tiny", status=2).stderr
    cli("delete", "tiny")
    assert_nothing_is_left(workspace)


def test_runs_in_another_store_are_not_forgotten(jobs, workspace, cli, monkeypatch, tmp_path):
    api.run(write_study(), candidates=1)
    inline.publish(workspace)
    inline.empty_store(Workspace(tmp_path / "server"))
    server = f"sqlite:///{tmp_path}/server/mlflow.db"
    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", server)
        cli("sync")
    assert f"still has runs in {server}" in cli("delete", "tiny").stderr

    monkeypatch.setenv("MLFLOW_TRACKING_URI", "no-such-scheme://store")
    assert "To finish: sweep delete tiny" in cli("delete", "tiny", status=1).stderr
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server)
    cli("delete", "tiny")
    assert_nothing_is_left(workspace)


def test_a_damaged_sweep_is_explained_and_can_be_deleted(jobs, workspace, cli):
    api.run(write_study(), candidates=1)
    (workspace.folder("tiny").path / "ledger.db").write_text("not a database" * 100)
    assert "cannot read the sweep 'tiny'" in cli("show", "tiny", status=1).stderr
    assert "cannot be identified" in cli("delete", "tiny").stderr
    assert_nothing_is_left(workspace)


def test_a_running_sweep_is_not_deleted(jobs, workspace, cli):
    api.run(write_study(), candidates=1)
    with workspace.folder("tiny").held():
        assert "already running" in cli("delete", "tiny", status=2).stderr
    assert workspace.folder("tiny").exists
