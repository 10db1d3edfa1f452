"""Workspaces that are mounted read-only, belong to another user, or lie on a full disk."""

import json
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from urllib.request import urlopen

import pytest

from orchestrator import api
from orchestrator.state.workspace import Workspace
from tests import inline
from tests.processes import PATIENCE, wait_for
from tests.records import runs_by_key
from tests.studies import write_photos, write_study

pytestmark = pytest.mark.skipif(
    sys.platform != "linux"
    or subprocess.run(["sh", "-c", "unshare -m true"], capture_output=True).returncode != 0,
    reason="mounting needs root on Linux",
)

# Each makes the workspace `sweeps` available as `seen`, within a mount namespace.
READ_ONLY = "mount --bind sweeps seen && mount -o remount,bind,ro seen && exec"
# Root without its right to override permissions, which can still read Python wherever that is.
ANOTHER_USER = (
    "cp -r sweeps/. seen && chown -R 65534 seen && exec setpriv --bounding-set=-all --inh-caps=-all"
)
FULL = (
    "mount -t tmpfs -o size=8m full seen && cp -r sweeps/. seen && "
    "{ cat /dev/zero > seen/filler 2> /dev/null; true; } && exec"
)
# Several commands in one process, to import the libraries once.
COMMANDS = """
import json, sys
from click.testing import CliRunner
from orchestrator.cli.main import main

done = [CliRunner().invoke(main, w.split(), catch_exceptions=False) for w in sys.argv[1:]]
print(json.dumps([(each.exit_code, each.output) for each in done]))
"""


def prefix(access):
    Path("seen").mkdir(exist_ok=True)
    return ["unshare", "-m", "sh", "-c", f'{access} env SWEEP_HOME=seen "$@"', "sh"]


def outputs(access, commands):
    """`commands` maps each to the exit status that it should have."""
    words = [*prefix(access), sys.executable, "-P", "-c", COMMANDS, *commands]
    done = subprocess.run(words, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stderr
    results = dict(zip(commands, json.loads(done.stdout.splitlines()[-1]), strict=True))
    assert {command: status for command, (status, _) in results.items()} == commands, results
    return {command: output for command, (_, output) in results.items()}


@pytest.fixture
def killed(jobs, workspace, tmp_path):
    """An extension that is only in the ledger's write-ahead log, and not yet in MLflow."""
    rates = {"lr": {"choices": [1e-7, 0.02], "default": 1e-7}}
    api.run(write_study(data={"path": write_photos("photos")}, train=rates), candidates=1)
    inline.publish(workspace)
    with closing(workspace.folder("tiny").ledger()):  # keeps the log from being folded in
        (sweep,) = api.run("tiny.yaml", candidates=2).sweeps
        shutil.copytree(workspace.root, tmp_path / "then")
    shutil.rmtree(workspace.root)
    (tmp_path / "then").rename(workspace.root)
    assert sweep.best.number == 1
    assert (workspace.folder("tiny").path / "ledger.db-wal").stat().st_size
    return sweep


@pytest.mark.parametrize("access", [READ_ONLY, ANOTHER_USER], ids=["mount", "user"])
def test_reading_needs_no_write_access_and_writing_says_so(killed, access):
    reading = ["show tiny --json", "list", "report", "predict tiny photos", "stop tiny"]
    reading += ["evaluate tiny photos --json", "run tiny.yaml --dry-run"]
    reading += ["export tiny --out=tiny.onnx"]
    writing = ["run tiny.yaml", "sync", "delete tiny"]
    said = outputs(access, dict.fromkeys(reading, 0) | dict.fromkeys(writing, 1))
    assert json.loads(said["show tiny --json"])["sweeps"][0]["best"]["number"] == 1
    scores = json.loads(said["evaluate tiny photos --json"].splitlines()[-1])["scores"]
    assert scores["loss"] == pytest.approx(killed.best.test["loss"], abs=1e-3)
    assert "lr: 0.02" in Path("report/studies/tiny-winner.yaml").read_text()
    assert all("cannot write to" in said[command] for command in writing)


@pytest.mark.parametrize("access", [READ_ONLY, FULL], ids=["mount", "full"])
@pytest.mark.parametrize("left", ["log and index", "log", "neither"])
def test_the_ledger_is_read_whole_whatever_a_run_left(killed, workspace, access, left):
    folder = workspace.folder("tiny")
    if left == "log":
        (folder.path / "ledger.db-shm").unlink()
    elif left == "neither":
        folder.ledger().close()
    said = outputs(access, {"show tiny --json": 0, "list": 0})
    assert json.loads(said["show tiny --json"])["sweeps"][0]["best"]["number"] == 1
    assert "finished" in said["list"]


def test_a_reader_without_write_access_sees_that_a_sweep_is_running(jobs, workspace):
    api.run(write_study(), candidates=1)
    folder = workspace.folder("tiny")
    with folder.held(), closing(folder.ledger()) as ledger:
        ledger.append("started", {})
        said = outputs(READ_ONLY, {"list": 0, "stop tiny": 1})
    assert "running" in said["list"]
    assert "cannot write to" in said["stop tiny"]


def test_delete_frees_a_full_disk(jobs, workspace):
    api.run(write_study(), candidates=12)
    inline.publish(workspace)
    said = outputs(FULL, {"delete tiny": 0, "list": 0, "report": 2})
    assert "not fully deleted" not in said["list"]
    assert "no sweeps yet" in said["report"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "access", [READ_ONLY, "cp -r sweeps/. seen && exec"], ids=["mount", "copy"]
)
def test_the_ui_shows_the_artifacts_of_a_stored_workspace_elsewhere(start, access, tmp_path):
    from tests.test_faults import free_port

    shutil.unpack_archive(Path(__file__).with_name("fixtures") / "workspace-0.2.0.tar.gz")
    shutil.copytree("sweeps", "looked-up")
    run = runs_by_key(Workspace(tmp_path / "looked-up"), "tiny")["sweep"].info.run_id
    shutil.rmtree("looked-up")
    Path("temporary").mkdir()
    port = free_port()
    ui = start("ui", "--port", port, prefix=prefix(access), TMPDIR=str(tmp_path / "temporary"))

    def summary():
        assert ui.process.poll() is None, ui.err
        try:
            return urlopen(f"http://127.0.0.1:{port}/get-artifact?run_id={run}&path=summary.json")
        except OSError as error:
            assert not hasattr(error, "code"), error
            return None

    assert json.load(wait_for(summary))["name"] == "tiny"
    ui.process.terminate()
    wait_for(lambda: not ui.family())
    assert not list(Path("temporary").glob("sweep-*"))
