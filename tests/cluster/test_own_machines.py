"""`ray up cluster-ssh.yaml` against three hosts, and `sweep submit` from a fourth."""

import importlib.util
import json
import shutil
import signal
import site
import sys
import venv
from dataclasses import dataclass

import pytest

from orchestrator.search.workspace import Workspace
from orchestrator.study.files import dump_yaml, parse_yaml
from tests.cluster.gated import close_gate, is_waiting, open_gate, write_gated_study
from tests.cluster.hosts import ADDRESSES, CHECKOUT, HOME, QUIET, Host, Network, require, until
from tests.studies import write_photos

pytestmark = pytest.mark.slow

FILE = f"{HOME}/cluster-ssh.yaml"
ADDRESS = "--address=http://127.0.0.1:8265"
OWNER, WORKSPACE = "o'wner $HOME", "sweep-workspaces/o+27wner+20+24HOME"
PASSWORD = "not-for-the-cluster"
SLOT = "ray::SlotWorker"
LOGIN = QUIET | {
    "RAY_OVERRIDE_RESOURCES": '{"CPU": 1}',
    "SWEEP_HANG_SECONDS": "3600",  # the tests hold trials up on purpose
    "PIP_NO_INDEX": "1",
    "PIP_NO_BUILD_ISOLATION": "0",  # which, to pip, means no isolation
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
}


@dataclass
class Machines:
    laptop: Host
    head: Host
    ant: Host
    bee: Host  # switched off at first


def lend_dependencies(host):
    """There is no package index here, so the host's environment starts with all but the package."""
    folder, inside = host.home / "sweep-venv", HOME / "sweep-venv"
    venv.create(folder, symlinks=True)
    activate = folder / "bin" / "activate"
    activate.write_text(activate.read_text().replace(str(folder), str(inside)))
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "lent.pth").write_text("\n".join(site.getsitepackages()))
    for name, module in (("ray", "ray.scripts.scripts"), ("pip", "pip._internal.cli.main")):
        script = folder / "bin" / name
        script.write_text(f"#!{inside}/bin/python\nfrom {module} import main\nexit(main())\n")
        script.chmod(0o755)
    exports = "".join(f"export {name}='{value}'\n" for name, value in LOGIN.items())
    (host.home / ".bashrc").write_text(exports)


def switch_on(host, laptop):
    host.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "host_key")
    shutil.copy(laptop.home / ".ssh" / "sweep_cluster.pub", host.home / "admitted")
    settings = [f"AuthorizedKeysFile={HOME}/admitted", "StrictModes=no", "PermitRootLogin=yes"]
    options = ["-D", "-e", "-f", "/dev/null", "-h", HOME / "host_key"]
    server = host.start("/usr/sbin/sshd", *options, *(f"-o{each}" for each in settings))
    until(lambda: "listening" in server.output, "sshd listens", server)


def fill_in_cluster_file(laptop):
    """Only what its comment asks a user to fill in."""
    config = parse_yaml((CHECKOUT / "cluster-ssh.yaml").read_bytes())
    workers = [ADDRESSES["ant"], ADDRESSES["bee"]]
    config["provider"] |= {"head_ip": ADDRESSES["head"], "worker_ips": workers}
    config["auth"]["ssh_user"] = "root"
    (laptop.home / "cluster-ssh.yaml").write_text(dump_yaml(config))
    (laptop.home / ".ssh").mkdir()
    laptop.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", ".ssh/sweep_cluster")


@pytest.fixture(scope="module")
def machines(tmp_path_factory):
    require("sshd", "ssh", "ssh-keygen", "rsync", "ss")
    for module in ("pip", "hatchling"):
        if importlib.util.find_spec(module) is None:
            pytest.skip(f"{module} is not installed for {sys.executable}")
    with Network(tmp_path_factory.mktemp("hosts")) as network:
        laptop, *hosts = (network.add(name) for name in ADDRESSES)
        laptop.environment["SWEEP_OWNER"] = OWNER
        fill_in_cluster_file(laptop)
        for host in hosts:
            lend_dependencies(host)
        for host in hosts[:2]:
            switch_on(host, laptop)
        # Left to its default here, so that only the file can be what switches statistics off.
        up = ("env", "-u", "RAY_USAGE_STATS_ENABLED", "ray", "up", "--yes", FILE)
        laptop.run(*up, folder=CHECKOUT)
        tunnel = laptop.start("env", "-C", CHECKOUT, "ray", "dashboard", FILE)
        until(lambda: ":8265" in laptop.run("ss", "-ltn").stdout, "the tunnel is open", tunnel)
        yield Machines(laptop, *hosts)


def shown(laptop, name):
    (sweep,) = json.loads(laptop.run("sweep", "show", name, "--json", ADDRESS).stdout)["sweeps"]
    return sweep


def test_a_sweep_uses_every_host_loses_one_gains_one_and_finishes(machines):
    laptop, head, ant, bee = vars(machines).values()
    write_photos(head.home / "parts", count=400)  # so that a host's first epoch meets the gate
    layer = {"data": {"path": "~/parts"}, "search": {"candidates": 6}}
    study = write_gated_study("roaming", laptop.home, **layer)
    submit = laptop.start("sweep", "submit", study, ADDRESS)
    until(lambda: is_waiting(head) and is_waiting(ant), "both hosts are in mid-trial", submit)
    (slot,) = ant.processes(SLOT)
    assert slot.environ()["MALLOC_ARENA_MAX"] == "1"

    ant.pull_the_plug()
    switch_on(bee, laptop)
    until(lambda: is_waiting(bee), "the new host is in mid-trial", submit)
    open_gate(bee)
    open_gate(head)
    assert "roaming: finished" in submit.wait()
    assert not [noise for noise in ("Traceback", "SlotWorker", "INFO") if noise in submit.output]

    summary = Workspace(head.home / WORKSPACE).folder("roaming").history().summary(False)
    assert {each.state for each in summary.candidates} <= {"complete", "pruned"}
    assert (len(summary.candidates), summary.owner) == (6, OWNER)
    assert len(summary.candidates[summary.best.number].folds) == 3
    caches = [
        {
            file.relative_to(host.home): file.read_bytes()
            for file in host.home.glob(".cache/sweep/*/*/*")
            if file.is_file()
        }
        for host in (head, ant, bee)
    ]
    assert {"images.npy", "gated_model.py", "gate_settings.py"} <= {f.name for f in caches[0]}
    assert caches[0] == caches[1] == caches[2]
    until(lambda: not head.processes(SLOT) and not bee.processes(SLOT), "the slots have gone")
    assert not list((head.disk / "tmp" / "ray").glob("session_2*/artifacts/*/*"))


def test_a_job_outlives_its_command_stops_and_resumes_and_comes_home(machines):
    laptop, *hosts = vars(machines).values()
    study = write_gated_study("it's $(here)", laptop.home)
    name = study.removesuffix(".yaml")
    for host in hosts:
        close_gate(host)
    secret = {
        "MLFLOW_TRACKING_URI": f"http://me:{PASSWORD}@127.0.0.1:1",
        "MLFLOW_TRACKING_PASSWORD": PASSWORD,
    }
    submit = laptop.start("sweep", "submit", study, ADDRESS, "--slots=1", **secret)
    until(lambda: any(map(is_waiting, hosts)), "a trial runs", submit)
    submit.signal(signal.SIGINT)
    assert "goes on without this command" in submit.wait(130)
    before = shown(laptop, name)
    assert before["state"] == "running"

    assert "Stopped" in laptop.run("sweep", "stop", name, ADDRESS).stdout
    for host in hosts:
        open_gate(host)
    again = laptop.run("sweep", "submit", study, ADDRESS, "--slots=1", "--json")
    (after,) = json.loads(again.stdout)["sweeps"]
    assert (after["id"], after["state"]) == (before["id"], "finished")

    token = (laptop.home / ".ray" / "auth_token").read_text().strip()
    jobs = laptop.run("ray", "job", "list", ADDRESS).stdout
    assert "127.0.0.1:1" in jobs
    for hidden in (PASSWORD, token):
        assert hidden not in jobs
        machines.head.run("grep", "-rqF", "-Dskip", hidden, "/tmp/ray", WORKSPACE, status=1)

    laptop.run("ray", "rsync-down", FILE, f"~/{WORKSPACE}/", f"{HOME}/sweeps/", folder=CHECKOUT)
    loading = "import sys; from orchestrator import api; api.load_winner(sys.argv[1])"
    laptop.run("python", "-c", loading, name)


def test_a_worker_with_a_full_disk_is_named_and_fails_no_candidate(machines):
    laptop, head, _, bee = vars(machines).values()
    close_gate(head)
    bee.run("mount", "-t", "tmpfs", "-o", "size=4k", "none", ".cache/sweep")
    study = write_gated_study("cramped", laptop.home)
    error = laptop.run("sweep", "submit", study, ADDRESS, status=1).stderr
    assert "the node bee cannot copy the data" in error
    assert "No space left" in error
    summary = Workspace(head.home / WORKSPACE).folder("cramped").history().summary(False)
    assert summary.state == "interrupted"
    assert "failed" not in {each.state for each in summary.candidates}


def test_another_owner_has_another_workspace(machines):
    asked = machines.laptop.run("sweep", "show", "roaming", ADDRESS, status=2, SWEEP_OWNER="other")
    assert "sweep-workspaces/other has no sweep 'roaming'" in asked.stderr


def test_the_cluster_is_closed_and_quiet(machines):
    laptop, head = machines.laptop, machines.head
    refused = laptop.run("sweep", "show", "roaming", ADDRESS, status=2, RAY_AUTH_TOKEN="0" * 64)
    assert "needs its token" in refused.stderr
    direct = laptop.run("sweep", "show", "roaming", f"--address={head.address}:8265", status=2)
    assert "no Ray dashboard answers" in direct.stderr
    log = next((head.disk / "tmp" / "ray").glob("session_2*/logs/dashboard.log")).read_text()
    assert "Usage reporting is disabled" in log
