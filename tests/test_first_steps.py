"""The commands that the README and the first-steps page show, on real Ray and MLflow."""

import ipaddress
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from orchestrator import api
from orchestrator.study import drafting
from tests.processes import GUARD, events, wait_for
from tests.records import check_records
from tests.studies import invent_weights, write_photos

ROOT = Path(__file__).parent.parent


def shown(page, heading):
    """The `sweep` commands in the code blocks under a heading."""
    section = (ROOT / page).read_text(encoding="utf-8").split(heading)[1].split("\n## ")[0]
    blocks = "\n".join(re.findall(r"```sh\n(.*?)```", section, re.DOTALL))
    return [shlex.split(words) for words in re.findall(r"\bsweep ([^&#\n]+)", blocks)]


def test_the_readme_runs_quickstart_quietly_and_reports(start, workspace, tmp_path, monkeypatch):
    (guard := tmp_path / "guard").mkdir()
    (guard / "sitecustomize.py").write_text(GUARD)
    monkeypatch.setenv("PYTHONPATH", str(guard), os.pathsep)
    monkeypatch.setenv("HOME", str(tmp_path))
    # Only the product's own defaults may keep it quiet.
    for name in [name for name in os.environ if name.startswith(("RAY_", "MLFLOW_", "DO_NOT"))]:
        monkeypatch.delenv(name)
    for name in ("CI", "PYTEST_CURRENT_TEST"):  # under which MLflow is quiet by itself
        monkeypatch.delenv(name, raising=False)
    run, report = shown("README.md", "## Start")

    command = start(*run)
    wait_for(
        lambda: events(workspace, "result", "quickstart") or command.process.poll() is not None
    )
    family = command.family()
    listening = [
        ipaddress.ip_address(connection.laddr.ip)
        for process in family
        for connection in process.net_connections("tcp")
        if connection.status == psutil.CONN_LISTEN
    ]
    assert all((guard / f"watched-{worker.pid}").exists() for worker in command.workers())
    command.finish()
    start(*report).finish()

    assert listening and all((getattr(a, "ipv4_mapped", None) or a).is_loopback for a in listening)
    assert not (guard / "attempts").exists(), (guard / "attempts").read_text()
    assert not re.search(r"(?i)\bray\b|mlflow|warning", command.out + command.err)
    assert "Winner #" in command.out and "sweep report quickstart" in command.err
    assert api.show("quickstart")[0].best.test["accuracy"] > 0.97
    check_records(workspace, "quickstart")
    assert Path("report/report.html").stat().st_size
    wait_for(lambda: not command.family())


@pytest.mark.slow
def test_the_first_steps_on_your_own_images(start):
    for backbone in (*drafting._BACKBONES, drafting._SMALL_BACKBONE):
        invent_weights(backbone)
    write_photos("photos", 40, size=96)
    write_photos("new", 6, seed=1, size=96)
    commands = shown("docs/first-steps.md", "## Your own images")
    assert [words[0] for words in commands][:3] == ["init", "run", "report"]
    for words in commands:
        start(*words, *(["--candidates", 2, "--epochs", 1] if words[0] == "run" else [])).finish()
    assert Path("photos.onnx").stat().st_size


@pytest.mark.slow
def test_the_python_example_runs_twice_in_a_program_that_imported_ray(start):
    page = (ROOT / "docs/first-steps.md").read_text(encoding="utf-8")
    example = re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0]
    again = """
class Watcher(Observer):
    def progress(self, look):
        assert ray.util.get_node_ip_address() == "127.0.0.1"

assert api.run("quickstart", name="b", candidates=1, epochs=1, observer=Watcher()).succeeded
assert len(table) == 8 and len(winner.card.classes) == 10
"""
    script = f"import ray\nfrom orchestrator.run.observer import Observer\n{example}{again}"
    assert "'accuracy':" in start(prefix=[sys.executable, "-c", script]).finish().out


def test_help_imports_nothing_heavy():
    script = (
        "import sys; from orchestrator.cli.main import main;"
        "main(['--help'], standalone_mode=False);"
        "print(*{'numpy', 'pydantic', 'rich', 'ray', 'mlflow'} & set(sys.modules), end='.')"
    )
    said = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert "Commands:" in said and said.endswith("\n.")
