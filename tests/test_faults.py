"""What must hold when a sweep on one machine is interrupted or harmed, on real processes."""

import http.server
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import requests

from orchestrator import api
from orchestrator.state.workspace import Workspace
from tests import inline
from tests.processes import events, wait_for
from tests.records import check_records, runs_by_key
from tests.studies import write_model, write_study

pytestmark = pytest.mark.slow


def gated(gate, then="pass"):
    """A model that dawdles while the file `gate` exists, so that a test can catch it at work."""
    gate.touch()
    return write_model(f"time.sleep(0.1 * os.path.exists({str(gate)!r})); {then}")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def undisturbed(sweep, monkeypatch):
    """Each candidate's folds when it is trained alone, in this process."""
    inline.install(monkeypatch)
    for candidate in sweep["candidates"]:
        name = f"alone-{candidate['number']}"
        (alone,) = api.run("tiny.yaml", name=name, overrides=candidate["params"]).sweeps
        yield candidate["folds"], alone.candidates[0].folds[: len(candidate["folds"])]


def test_signals_and_kills_lose_and_repeat_nothing(start, workspace, tmp_path, monkeypatch):
    study = write_study(model={"name": gated(tmp_path / "gate")}, search={"candidates": 9})
    inline.empty_store(workspace)
    words = ("run", study, "--slots", 2, "--json")

    def training():
        command, before = start(*words), len(events(workspace, "result"))
        wait_for(lambda: len(events(workspace, "result")) > before)
        return command

    for harm, status in ((signal.SIGINT, 130), (signal.SIGTERM, 143), ("stop", 130)):
        command = training()
        assert api.show("tiny")[0].state == "running"
        if harm == "stop":
            assert "already running" in start(*words).finish(2).err
            start("stop", "tiny").finish()
        else:  # Ctrl-C and `timeout` reach the whole group
            os.killpg(command.process.pid, harm)
        assert "To resume: sweep run tiny.yaml" in command.finish(status).err
        assert "Traceback" not in command.err
        wait_for(lambda: not command.family())  # noqa: B023
        assert "RUNNING" not in {run.info.status for run in runs_by_key(workspace, "tiny").values()}

    killed = training()
    killed.process.kill()
    killed.process.wait()
    assert api.show("tiny")[0].state == "interrupted"
    (tmp_path / "gate").unlink()
    sweep = start(*words).sweep()
    wait_for(lambda: not killed.family())

    assert len(sweep["candidates"]) == 9
    results = [(e["number"], e["fold"], e["epochs"]) for e in events(workspace, "result")]
    assert len(set(results)) == len(results)
    check_records(workspace, "tiny")
    again = start(*words)
    assert again.sweep() == sweep and "Training on" not in again.err
    assert all(disturbed == alone for disturbed, alone in undisturbed(sweep, monkeypatch))


def test_killed_frozen_and_hung_workers_are_replaced(start, workspace, tmp_path, monkeypatch):
    trap = tmp_path / "trap"
    hang = f"os.path.exists({str(trap)!r}) and [os.remove({str(trap)!r}), time.sleep(9999)]"
    study = write_study(model={"name": gated(tmp_path / "gate", hang)}, search={"candidates": 9})
    inline.empty_store(workspace)
    command = start("run", study, "--slots", 1, "--json", SWEEP_HANG_SECONDS="8")
    for harm in (lambda w: w.kill(), lambda w: w.suspend(), lambda w: trap.touch()):
        before = len(events(workspace, "result"))
        wait_for(lambda: len(events(workspace, "result")) > before)  # noqa: B023
        (worker,) = wait_for(command.workers)
        harm(worker)
        wait_for(lambda: worker not in command.workers())  # noqa: B023
    (tmp_path / "gate").unlink()
    sweep = command.sweep()
    assert {candidate["state"] for candidate in sweep["candidates"]} == {"complete", "pruned"}
    assert all(disturbed == alone for disturbed, alone in undisturbed(sweep, monkeypatch))


def test_a_broken_model_stops_the_run_and_the_same_command_works_once_fixed(start, workspace):
    study = write_study(model={"name": write_model("1 / 0")}, search={"candidates": 50})
    inline.empty_store(workspace)
    broken = start("run", study, "--json")
    assert len(broken.sweep(1)["candidates"]) < 50
    assert "the first 5 candidates all failed: ZeroDivisionError" in broken.err
    assert runs_by_key(workspace, "tiny")["sweep"].info.status == "FAILED"

    # Each option now meets another fate. Memory runs out only beside a neighbour.
    top = """
def crowded():
    frame = __import__("sys")._getframe()
    while "link" not in frame.f_locals:
        frame = frame.f_back
    return frame.f_locals["link"].neighbours > 1

def fate(option, images):
    if option == "greedy" and crowded() or option == "huge":
        raise torch.OutOfMemoryError("CUDA out of memory")
    if option == "crash":
        os._exit(1)
    return images * float("nan") if option == "nan" else images
"""
    fates = ["greedy", "nan", "huge", "fine", "crash"]
    model = {"name": write_model("images = fate(self.option, images)", top)}
    model["option"] = {"choices": fates}
    write_study(model=model, train={"lr": 0.01}, search={"candidates": 50, "sampler": "grid"})
    sweep = start("run", study, "--slots", 2, "--json").sweep()
    greedy, nan, huge, fine, crash = sweep["candidates"]
    assert "complete" in {greedy["state"], fine["state"]} and greedy["folds"] == fine["folds"]
    assert (nan["state"], nan["epochs"]) == ("diverged", 0)
    assert (huge["state"], crash["state"]) == ("failed", "failed")
    assert "out of memory" in huge["reason"] and "died" in crash["reason"]
    check_records(workspace, "tiny")


def test_training_goes_on_while_the_server_is_down(start, workspace, tmp_path, monkeypatch):
    port, remote = free_port(), Workspace(tmp_path / "server")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
    unsent = start("run", write_study("unsent", search={"candidates": 1}), "--json")
    assert unsent.sweep()["best"]["model_uri"] is None
    assert "sweep sync" in unsent.err

    study = write_study(model={"name": gated(tmp_path / "gate")}, train={"epochs": 300})
    command = start("run", study, "--json")
    wait_for(lambda: "will catch up" in command.err and events(workspace, "epoch"))
    inline.empty_store(remote)
    server = [sys.executable, "-m", "mlflow", "server", "--port", str(port), "--workers", "1"]
    server += ["--backend-store-uri", f"sqlite:///{remote.root}/mlflow.db"]
    start(
        prefix=["sh", "-c", f"exec {' '.join(server)}"], MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false"
    )
    wait_for(lambda: "has caught up" in command.err)
    (tmp_path / "gate").unlink()
    assert command.sweep()["best"]["model_uri"].startswith("models:/")
    start("sync").finish()
    for name in ("tiny", "unsent"):
        check_records(workspace, name)


def test_refused_credentials_are_an_error_before_training(start, workspace):
    class Refusing(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(401)

    with http.server.HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://me:secret@127.0.0.1:{server.server_port}"
        said = start("run", write_study(), MLFLOW_TRACKING_URI=address).finish(2).err
        server.shutdown()
    assert "refused the credentials" in said and "secret" not in said
    assert not workspace.folders()


@pytest.mark.skipif(sys.platform != "linux" or os.geteuid(), reason="mounting needs root on Linux")
def test_a_full_disk_is_a_clear_error_and_the_sweep_resumes(start, workspace):
    workspace.root.mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=600k", "full", workspace.root]
    ).returncode:
        pytest.skip("this machine allows no mounts")
    try:
        said = start("run", write_study(search={"candidates": 9})).finish(1).err
        assert "cannot write to" in said and "Traceback" not in said
        subprocess.run(["mount", "-o", "remount,size=200m", workspace.root], check=True)
        assert events(workspace, "epoch")
        assert len(start("run", "tiny.yaml", "--json").sweep()["candidates"]) == 9
        check_records(workspace, "tiny")
    finally:
        subprocess.run(["umount", "--lazy", workspace.root], check=True)


def test_two_sweeps_share_a_workspace_that_is_then_moved(start, workspace, tmp_path, monkeypatch):
    def answer(url):
        try:
            return requests.get(f"http://127.0.0.1:{port}/{url}").content
        except requests.ConnectionError:
            return None

    both = [start("run", write_study(), "--name", name, "--slots", 1) for name in ("a", "b")]
    wait_for(lambda: events(workspace, "result", "a"))
    start("show", "a").finish()
    for command in both:
        command.finish()
    shutil.move(workspace.root, tmp_path / "moved")
    monkeypatch.setenv("SWEEP_HOME", str(tmp_path / "moved"))
    runs = [check_records(Workspace.default(), name) for name in ("a", "b")]

    start("ui", "--port", port := free_port())
    start("report").finish()
    assert Path("report/report.html").exists()
    query = f"get-artifact?path=study.yaml&run_uuid={runs[0]['sweep'].info.run_id}"
    assert b"metenet" in wait_for(lambda: answer(query))


@pytest.mark.parametrize("flag", ["--gpus", "--slots"])
def test_resources_that_do_not_exist_are_an_error(start, workspace, flag):
    assert f"{flag} asks for 99999" in start("run", "quickstart", flag, 99999).finish(2).err
    assert not workspace.folders()


def test_mlflow_serves_the_winner(start, jobs, workspace):
    def answer():
        try:
            return requests.post(f"http://127.0.0.1:{port}/invocations", json={"inputs": images})
        except requests.ConnectionError:
            return None

    api.run(write_study(), candidates=1)
    inline.publish(workspace)
    port, images = free_port(), [[[[value]] * 8] * 8 for value in (0, 200)]
    uri = api.show("tiny")[0].best.model_uri
    serve = f"exec {sys.executable} -m mlflow models serve -m {uri} -p {port} --env-manager local"
    start(prefix=["sh", "-c", serve], PATH=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    served = wait_for(answer).json()["predictions"]
    assert np.allclose(served, api.load_winner("tiny").probabilities(np.uint8(images)), atol=1e-5)
