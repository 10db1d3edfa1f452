"""`ray up cluster-ssh.yaml` against three hosts, and `sweep submit` from a fourth."""

import json
import shutil
import signal
import sys
from dataclasses import dataclass

import pytest

from orchestrator.state.workspace import Workspace
from orchestrator.study.files import dump_yaml, parse_yaml
from tests.cluster.gated import close_gate, is_waiting, open_gate, write_gated_study
from tests.cluster.hosts import ADDRESSES, CHECKOUT, HOME, Host, Network, until
from tests.cluster.logins import canary_of, lend_dependencies, require_ray_up, switch_on
from tests.studies import write_photos

pytestmark = pytest.mark.slow

FILE = f"{HOME}/cluster-ssh.yaml"
KEY = ".ssh/sweep_cluster"
ADDRESS = "--address=http://127.0.0.1:8265"
OWNER, WORKSPACE = "o'wner $HOME", "sweep-workspaces/o+27wner+20+24HOME"
PASSWORD = "not-for-the-cluster"
SLOT = "ray::SlotWorker"


@dataclass
class Machines:
    laptop: Host
    head: Host
    ant: Host
    bee: Host  # switched off at first


def other_python():
    """The system's, whose patch version often differs from that of the tests."""
    return shutil.which(f"python3.{sys.version_info.minor}", path="/usr/bin") or sys.executable


def fill_in_cluster_file(laptop):
    """Only what its comment asks a user to fill in."""
    config = parse_yaml((CHECKOUT / "cluster-ssh.yaml").read_bytes())
    workers = [ADDRESSES["ant"], ADDRESSES["bee"]]
    config["provider"] |= {"head_ip": ADDRESSES["head"], "worker_ips": workers}
    config["auth"]["ssh_user"] = "root"
    (laptop.home / "cluster-ssh.yaml").write_text(dump_yaml(config))
    (laptop.home / ".ssh").mkdir()
    laptop.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", KEY)


@pytest.fixture(scope="module")
def machines(tmp_path_factory):
    require_ray_up("ss")
    with Network(tmp_path_factory.mktemp("hosts")) as network:
        laptop, *hosts = (network.add(name) for name in ADDRESSES)
        laptop.environment["SWEEP_OWNER"] = OWNER
        fill_in_cluster_file(laptop)
        for host in hosts:
            lend_dependencies(host, other_python() if host.name == "bee" else sys.executable)
        for host in hosts[:2]:
            switch_on(host, laptop, KEY)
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
    switch_on(bee, laptop, KEY)
    until(lambda: is_waiting(bee), "the new host is in mid-trial", submit)
    open_gate(bee)
    open_gate(head)
    assert "roaming: finished" in submit.wait()
    assert not [noise for noise in ("Traceback", "SlotWorker", "INFO") if noise in submit.output]

    summary = Workspace(head.home / WORKSPACE).folder("roaming").state().summary(False)
    assert {each.state for each in summary.candidates} <= {"complete", "pruned"}
    assert (len(summary.candidates), summary.owner) == (6, OWNER)
    assert len(summary.candidates[summary.best.number].folds) == 3
    caches = [
        {
            file.relative_to(host.home): file.read_bytes()
            for file in host.home.glob(".cache/sweep/*/*/*")
            if file.is_file() and file.parts[-3] != "copies"  # which only decoding reads
        }
        for host in (head, ant, bee)
    ]
    assert {"images.npy", "gated_model.py", "gate_settings.py"} <= {f.name for f in caches[0]}
    assert caches[0] == caches[1] == caches[2]
    until(lambda: not head.processes(SLOT) and not bee.processes(SLOT), "the slots have gone")
    assert not list((head.disk / "tmp" / "ray").glob("session_2*/artifacts/*/*"))


def test_workers_have_the_heads_versions(machines):
    assert [canary_of(host) for host in (machines.head, machines.ant, machines.bee)] == ["1"] * 3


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
    summary = Workspace(head.home / WORKSPACE).folder("cramped").state().summary(False)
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
