"""Ray starts on machines where its defaults would fail, or the error says why it cannot."""

import os
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from orchestrator import api
from orchestrator.cli.main import main
from orchestrator.execution import startup
from orchestrator.execution.authentication import token_environment
from tests.cluster.hosts import require
from tests.processes import GUARD, PATIENCE, wait_for
from tests.studies import write_study
from trainables.errors import InputError, SweepError

# Imports Ray first, as a user's program may, and sends a large checkpoint through its store.
PROGRAM = """
import ray
from orchestrator.execution.cluster import open_cluster
from orchestrator.execution.slots import Resources

with open_cluster(Resources(slots=1, gpus=0), 1, print):
    assert len(ray.get(ray.remote(lambda: bytes(2**28)).remote())) == 2**28
    print(int(ray.cluster_resources()["object_store_memory"]))
"""
# Runs in every Python process. Ray's agents and workers wait in it while the file `hold` exists.
SITE = f"""{GUARD}
import time

def here(name):
    return os.path.join(os.path.dirname(__file__), name)

for word in sys.orig_argv[1:3]:
    if word.endswith(".py"):
        open(here("started-" + os.path.basename(word)), "w").close()
        while os.path.exists(here("hold")):
            time.sleep(0.1)
"""
# Stands in for one of Ray's servers.
FAKE_SERVER = """
import sys
if "orchestrator.cli.main" in sys.orig_argv:
    import subprocess
    launch = subprocess.Popen.__init__

    def fake(self, command, *arguments, **options):
        if str(command[0]).endswith("/raylet"):
            command = ["sh", "-c", {script!r}, *command]
        launch(self, command, *arguments, **options)

    subprocess.Popen.__init__ = fake
"""


@pytest.fixture
def site(tmp_path, monkeypatch):
    (folder := tmp_path / "site").mkdir()
    (folder / "sitecustomize.py").write_text(SITE)
    monkeypatch.setenv("PYTHONPATH", str(folder), os.pathsep)
    return folder


@pytest.fixture
def short_folder(monkeypatch):
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        monkeypatch.setenv("RAY_TMPDIR", name)
        yield Path(name)


@pytest.mark.parametrize("variable", ["TMPDIR", "RAY_TMPDIR"])
@pytest.mark.parametrize(("name", "kept"), [("a", True), ("éé", False), ("a" * 200, False)])
def test_the_users_folder_is_kept_if_sockets_fit(variable, name, kept, short_folder, monkeypatch):
    monkeypatch.delenv("RAY_TMPDIR")
    monkeypatch.setenv(variable, str(short_folder / name))
    with startup.ray_temp_folder() as folder:
        socket = folder / "session_2000-01-01_00-00-00_000000_4194304/sockets/plasma_store"
        assert len(bytes(socket)) <= 103
        assert folder.is_relative_to(short_folder) == kept
        assert os.environ["RAY_TMPDIR"] == str(folder.parent)
    assert not folder.parent.exists()


def test_without_any_short_folder_the_error_says_what_to_set(monkeypatch):
    monkeypatch.setattr(startup, "_SHORT_FOLDERS", ["/dev/null/tmp"])
    monkeypatch.setenv("RAY_TMPDIR", "/dev/null")
    monkeypatch.delenv("TMPDIR", raising=False)
    with pytest.raises(SweepError, match="Set RAY_TMPDIR"), startup.ray_temp_folder():
        pass


def test_a_token_that_is_there_is_used_unless_the_user_says_no(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("RAY_AUTH_MODE", "RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"):
        monkeypatch.delenv(name, raising=False)
    assert token_environment() == {}
    (tmp_path / ".ray").mkdir()
    (tmp_path / ".ray/auth_token").touch()
    assert token_environment() == {"RAY_AUTH_MODE": "token"}
    monkeypatch.setenv("RAY_AUTH_MODE", "disabled")
    assert token_environment() == {"RAY_AUTH_MODE": "disabled"}


def test_on_windows_every_command_names_wsl_before_it_is_imported(cli, monkeypatch):
    with monkeypatch.context() as windows:
        windows.setattr("orchestrator.platforms.sys", type("sys", (), {"platform": "win32"}))
        windows.setattr("pkgutil.resolve_name", None)
        for name in main.list_commands(None):
            assert "WSL" in cli(name, status=2).stderr


def test_on_windows_the_api_names_wsl(workspace, monkeypatch):
    monkeypatch.setattr("orchestrator.platforms.sys", type("sys", (), {"platform": "win32"}))
    write_study("tiny")
    with pytest.raises(InputError, match="WSL"):
        api.run("tiny.yaml")


@pytest.mark.slow
def test_slow_agents_and_long_folders_work_and_no_cloud_is_asked(site, tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("RAY_")]:
        monkeypatch.delenv(name)
    (long := tmp_path / ("long" * 30)).mkdir()
    for name in ("HOME", "TMPDIR", "RAY_TMPDIR"):  # a home without ray_bootstrap_config.yaml
        monkeypatch.setenv(name, str(long))
    (site / "hold").touch()
    program = subprocess.Popen([sys.executable, "-c", PROGRAM])
    try:
        # A worker is asked for, so Ray has started while its agents are still held.
        wait_for(lambda: any(site.glob("started-*worker.py")) or program.poll() is not None)
        assert (site / "started-agent.py").exists()
        (site / "hold").unlink()
        assert program.wait(PATIENCE) == 0
    finally:
        program.kill()
    assert not (site / "started-dashboard.py").exists()
    assert not (site / "attempts").exists()


@pytest.mark.slow
def test_little_free_memory_and_a_small_dev_shm_work(tmp_path):
    require()
    free = 600 * 2**10  # KiB
    memory = re.sub(r"(MemAvailable: +)\d+", rf"\g<1>{free}", Path("/proc/meminfo").read_text())
    (tmp_path / "meminfo").write_text(memory)
    mounts = 'mount --bind "$0" /proc/meminfo && mount -t tmpfs -o size=8m none /dev/shm'
    cramped = ["unshare", "--mount", "sh", "-c", f'{mounts} && exec "$@"', tmp_path / "meminfo"]
    store = subprocess.check_output([*cramped, sys.executable, "-c", PROGRAM], timeout=PATIENCE)
    assert int(store) < 2**28  # so the checkpoint did not fit


def start_with_fake_raylet(script, start, site):
    (site / "sitecustomize.py").write_text(FAKE_SERVER.format(script=script))
    write_study("tiny")
    return start("run", "tiny.yaml", "--slots=1")


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_start_that_hangs(number, start, site, short_folder):
    command = start_with_fake_raylet(f"touch {site}/hangs; while sleep 1; do :; done", start, site)
    wait_for((site / "hangs").exists)
    servers = psutil.Process(command.process.pid).children()
    command.process.send_signal(number)
    assert "Traceback" not in command.finish(128 + number).err
    assert not psutil.wait_procs(servers, PATIENCE)[1]
    assert not list(short_folder.iterdir())


@pytest.mark.slow
def test_a_failed_start_is_explained(start, site):
    error = start_with_fake_raylet("exit 3", start, site).finish(1).err
    assert "Ray could not start on this machine:\n  its raylet ended with status 3" in error
    assert "Traceback" not in error
