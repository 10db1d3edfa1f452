"""The scripts in slurm/, on a real SLURM of two hosts. Its GPUs are names only: CPUs train."""

import os
import re

import pytest

from orchestrator.state.workspace import Workspace
from tests.cluster.gated import close_gate, is_waiting, open_gate, write_gated_study
from tests.cluster.hosts import CHECKOUT, HOME, Network, require, until
from tests.cluster.test_autoscaling import RAYLET, SLOT
from tests.studies import write_photos, write_study

pytestmark = pytest.mark.slow

CONFIG = """
ClusterName=test
SlurmctldHost=head
SlurmUser=root
AuthInfo=cred_expire=10  # a requeued job waits this long
StateSaveLocation=/run/slurm-state
SlurmdSpoolDir=/run/slurm-spool
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides  # believe the sizes below
GresTypes=gpu
NodeName=node[1-2] NodeHostname=head,ant CPUs=8 RealMemory=64000 Gres=gpu:2
PartitionName=all Nodes=ALL Default=YES
"""
LONG_TMPDIR = f"/tmp/{'long' * 20}"
ENDED = ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "NODE_FAIL")


def start_slurm(host, key):
    (host.home / "slurm.conf").write_text(CONFIG)
    (host.home / "gres.conf").write_text("Name=gpu File=/dev/null\nName=gpu File=/dev/zero\n")
    (host.home / "munge.key").write_bytes(key)
    host.environment["SLURM_CONF"] = f"{HOME}/slurm.conf"
    host.run("mkdir", "/run/munge", "/run/slurm-state", "/run/slurm-spool", LONG_TMPDIR)
    files = (f"--{kind}-file={HOME}/munge.{kind}" for kind in ("key", "log", "pid", "seed"))
    host.start("munged", "--force", *files).wait()
    if host.name == "head":
        host.start("slurmctld", "-D")
    host.start("slurmd", "-D")


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    require("munged", "slurmctld", "slurmd", "sbatch")
    with Network(tmp_path_factory.mktemp("hosts")) as network:
        hosts, key = [network.add("head"), network.add("ant")], os.urandom(128)
        for host in hosts:
            (host.home / "ray_bootstrap_config.yaml").unlink()  # a SLURM user has none
            start_slurm(host, key)
        idle = ("sinfo", "--noheader", "--states=idle", "--format=%D")
        head = hosts[0]
        until(lambda: head.run(*idle, status=None).stdout == "2\n", "SLURM is up", head.started[1])
        write_photos(head.home / "parts", count=400)  # so that the first epoch meets the gate
        yield hosts


class Job:
    def __init__(self, head, script, *arguments, **environment):
        # Usage statistics are left to their default, so that only the script can switch them off.
        sbatch = ("env", "-u", "RAY_USAGE_STATS_ENABLED", "sbatch", "--parsable")
        script = CHECKOUT / "slurm" / f"{script}.sbatch"
        environment |= {"TMPDIR": LONG_TMPDIR, "SWEEP_DEVICE": "cpu", "SWEEP_HANG_SECONDS": "3600"}
        self.head = head
        self.id = head.run(*sbatch, script, *arguments, **environment).stdout.strip()

    def field(self, name):
        shown = self.head.run("scontrol", "show", "job", self.id).stdout
        return re.search(rf"\b{name}=(\S+)", shown)[1]

    @property
    def running(self):
        return self.field("JobState") not in ENDED

    @property
    def output(self):
        return (self.head.home / f"slurm-{self.id}.out").read_text()

    def wait(self, status=0):
        until(lambda: not self.running, "the job has ended")
        assert self.field("ExitCode") == f"{status}:0", self.output
        return self.output


def summary(head, name):
    return Workspace(head.home / "sweeps").folder(name).state().summary(False)


def assert_nothing_is_left(hosts):
    for host in hosts:
        assert not host.processes("ray::")
        assert not [*host.disk.glob("tmp/sweep-*/ray"), *host.disk.glob("tmp/**/session_*")]


def test_one_node_stops_before_its_time_limit_and_resumes(hosts):
    head = hosts[0]
    close_gate(head)
    study = write_gated_study("single", head.home, data={"path": "parts"})
    job = Job(head, "one-node", study, "--slots=1")
    until(lambda: is_waiting(head), "a trial runs", job)
    assert job.field("NumCPUs") == "4"
    head.run("scontrol", "update", f"JobId={job.id}", "EndTime=now+60")
    assert "Interrupted" in job.wait(143)
    before = summary(head, "single")
    assert before.state == "interrupted"

    open_gate(head)
    assert "single: finished" in Job(head, "one-node", study, "--slots=1").wait()
    assert summary(head, "single").id == before.id
    assert_nothing_is_left(hosts)


def test_several_nodes_share_machines_with_another_job_and_resume_when_requeued(hosts):
    head, ant = hosts
    for host in hosts:
        close_gate(host)
    study = write_gated_study("spread", head.home, data={"path": "parts"})
    job = Job(head, "several-nodes", study, "--slots=2")
    until(lambda: is_waiting(head) and is_waiting(ant), "both nodes are in mid-trial", job)
    before = summary(head, "spread")
    slots = [slot for host in hosts for slot in host.processes(SLOT)]
    for slot in slots:
        environment = slot.environ()
        assert environment["RAY_AUTH_MODE"] == "token"
        assert environment["RAY_USAGE_STATS_ENABLED"] == "0"
    for host in hosts:
        (raylet,) = host.processes(RAYLET)
        assert re.search(r"\bCPU,4\b", " ".join(raylet.cmdline()))
        assert re.search(r"\bGPU,1\b", " ".join(raylet.cmdline()))
    # The process that would ask the clouds' metadata addresses.
    assert "dashboard/dashboard.py" not in head.run("ps", "-eww", "-o", "args").stdout

    write_study("beside", head.home, search={"candidates": 1})
    assert "beside: finished" in Job(head, "several-nodes", "beside.yaml", "--slots=1").wait()
    assert [slot.is_running() for slot in slots] == [True, True]

    head.run("scontrol", "requeue", job.id)
    until(lambda: not any(slot.is_running() for slot in slots), "the job has left its nodes")
    for host in hosts:
        open_gate(host)
    assert "spread: finished" in job.wait()
    after = summary(head, "spread")
    assert (after.id, job.field("Restarts")) == (before.id, "1")
    assert {each.state for each in after.candidates} <= {"complete", "pruned"}
    assert_nothing_is_left(hosts)


def test_a_job_without_the_environment_says_so(hosts):
    job = Job(hosts[0], "several-nodes", "quickstart", PATH="/usr/bin:/bin")
    assert "Activate its environment" in job.wait(2)
