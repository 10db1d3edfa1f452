import os
import signal

import pytest
from click.testing import CliRunner
from hypothesis import settings

import orchestrator.tracking  # noqa: F401  (switches telemetry off before a test imports MLflow)
from orchestrator.cli.main import main
from orchestrator.state.workspace import Workspace
from tests import inline
from tests.processes import Command

# A shell that starts the tests in the background ignores Ctrl-C, and so would every child.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _private_folders(tmp_path_factory):
    """No test touches the user's cache, data or tracking server."""
    os.environ["SWEEP_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["SWEEP_DATA"] = str(tmp_path_factory.mktemp("data"))
    os.environ["SWEEP_HOME"] = str(tmp_path_factory.mktemp("home"))
    os.environ.pop("MLFLOW_TRACKING_URI", None)


@pytest.fixture(autouse=True)
def _every_pause_has_a_checkpoint(monkeypatch):
    """Otherwise that would depend on how fast the machine is."""
    monkeypatch.setattr("trainables.training.loop._CHECKPOINT_BYTES_PER_SECOND", 1e18)


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """An empty workspace, in a new current folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SWEEP_HOME", str(tmp_path / "sweeps"))
    return Workspace.default()


@pytest.fixture
def jobs(workspace, monkeypatch):
    """Makes runs train in this process, and lists the jobs that they hand out."""
    handed_out = []
    inline.install(monkeypatch, handed_out)
    return handed_out


@pytest.fixture
def cli():
    """Runs a command in this process, and checks its exit status."""

    def invoke(*words, status=0):
        result = CliRunner().invoke(main, [str(word) for word in words], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return invoke


@pytest.fixture
def start(workspace):
    """Starts the real command, and leaves none of its processes behind."""
    commands = []

    def start(*words, **options):
        commands.append(Command(*words, **options))
        return commands[-1]

    yield start
    for command in commands:
        command.destroy()
