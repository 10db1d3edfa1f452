"""Ray's real autoscaler, adding and removing processes that pass for GPU nodes. No GPU is used."""

import hashlib
import json
import os
import signal
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.cluster.gated import close_gate, is_waiting, open_gate, write_gated_study
from tests.cluster.hosts import HOME, Network, require, until
from tests.studies import write_study

pytestmark = pytest.mark.slow

HEAD_ID = "fffffffffffffffffffffffffffffffffffffffffffffffffff00000"
WORKER = {"CPU": 1, "GPU": 1, "object_store_memory": 200_000_000}
COMMANDS = (
    "initialization",
    "setup",
    "head_setup",
    "worker_setup",
    "head_start_ray",
    "worker_start_ray",
)
CONFIG = {
    "cluster_name": "pretend",
    "max_workers": 3,
    "auth": {},
    "docker": {},
    "file_mounts": {},
    "cluster_synced_files": [],
    **{f"{kind}_commands": [] for kind in COMMANDS},
    "idle_timeout_minutes": 0.1,
    "provider": {
        "type": "external",  # the type fake_multinode needs a file that Ray's wheel leaves out
        "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
        "use_node_id_as_ip": True,
        "disable_node_updaters": True,
        "disable_launch_config_check": True,
        "launch_multiple": True,
        "head_node_id": HEAD_ID,
    },
    "head_node_type": "ray.head.default",
    "available_node_types": {
        "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
        "gpu": {"resources": WORKER, "node_config": {}, "min_workers": 0, "max_workers": 3},
    },
}
COPY = """
import json, os
from functools import partial
from concurrent.futures import ThreadPoolExecutor
from orchestrator.execution.cluster import open_cluster
from orchestrator.execution.slots import Resources

with open_cluster(Resources("auto"), 1, print) as cluster:
    from orchestrator.execution import cache_server

    copy, copies, beats = cache_server._copy, [], []
    cache_server._copy = lambda *details: (copies.append(details[1]), copy(*details))
    cache_server._HEARTBEAT_SECONDS = 0.001
    os.environ["SWEEP_CACHE"] = "another-node"
    with ThreadPoolExecutor() as pool:
        fetch = partial(cache_server.fetch, cluster.cache_server(), ["weights/big"])
        slots = [pool.submit(fetch, partial(beats.append, n)) for n in range(3)]
        [slot.result() for slot in slots]
print(json.dumps({"copies": copies, "alive": sorted(set(beats))}))
"""
SLOT = "ray::SlotWorker"
RAYLET = str(Path(find_spec("ray").origin).with_name("core") / "src/ray/raylet/raylet")


@pytest.fixture(scope="module")
def head(tmp_path_factory):
    require()
    with Network(tmp_path_factory.mktemp("hosts")) as network:
        head = network.add("head")
        (head.home / "ray_bootstrap_config.yaml").write_text(json.dumps(CONFIG))
        head.run("ray", "get-auth-token", "--generate")
        head.start(
            *("ray", "start", "--head", "--num-cpus=0", "--include-dashboard=false"),
            *("--object-store-memory=200000000", "--disable-usage-stats"),
            "--autoscaling-config=~/ray_bootstrap_config.yaml",
            RAY_FAKE_CLUSTER="1",
            RAY_enable_autoscaler_v2="1",  # as `ray up` sets it
            RAY_CLOUD_INSTANCE_ID=HEAD_ID,
            RAY_OVERRIDE_NODE_ID_FOR_TESTING=HEAD_ID,
            RAY_NODE_TYPE_NAME="ray.head.default",
            AUTOSCALER_UPDATE_INTERVAL_S="1",
            SWEEP_CACHE=f"{HOME}/cache-of-workers",
            SWEEP_DEVICE="cpu",
        ).wait()
        write_study("tiny", head.home)
        yield head


def workers(head):
    return len(head.processes(RAYLET)) - 1


def test_what_can_never_be_supplied_is_refused(head):
    refusal = head.run("sweep", "run", "tiny.yaml", "--address=auto", "--gpus=4", status=2).stderr
    assert "asks for 4" in refusal
    assert "at most 3 GPU" in refusal
    assert workers(head) == 0


def test_a_dry_run_counts_the_clusters_slots_and_starts_no_node(head):
    outlook = head.run("sweep", "run", "tiny.yaml", "--address=auto", "--gpus=3", "--dry-run")
    assert "asking the cluster for 3 more" in outlook.stdout
    assert workers(head) == 0


def test_a_wrong_token_or_address_is_refused(head):
    run = ("sweep", "run", "tiny.yaml")
    wrong = head.run(*run, "--address=auto", status=2, RAY_AUTH_TOKEN="0" * 64)
    assert "needs its token" in wrong.stderr
    assert "no Ray cluster answers" in head.run(*run, "--address=head:1", status=2).stderr


def test_neighbours_copy_an_entry_once_in_chunks_with_a_heartbeat(head):
    files = {"many chunks": os.urandom(70_000_001), "below/empty": b""}
    for name, content in files.items():
        file = head.home / "driver" / "weights" / "big" / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
    done = head.run("python", "-c", COPY, SWEEP_CACHE="driver")
    assert json.loads(done.stdout) == {"copies": ["weights/big"], "alive": [0, 1, 2]}
    for name, content in files.items():
        copy = (head.home / "another-node" / "weights" / "big" / name).read_bytes()
        assert hashlib.sha256(copy).digest() == hashlib.sha256(content).digest()


def test_nodes_come_for_gpus_and_go_when_idle_or_when_the_driver_is_killed(head):
    study = write_gated_study("gated", head.home)
    close_gate(head)
    words = ("sweep", "run", study, "--address=auto", "--gpus=2")
    run = head.start(*words, SWEEP_IDLE_SECONDS="3")
    until(lambda: is_waiting(head) and len(head.processes(SLOT)) == 2, "two slots work", run)
    assert "0 slot(s), 1 to a GPU, asking the cluster for 2 more" in run.output
    assert workers(head) == 2

    run.signal(signal.SIGKILL)
    until(lambda: workers(head) == 0, "the nodes have gone")

    # One of two candidates is held up, which leaves two slots idle. One of those stays as a spare.
    close_gate(head)
    few = ("--name=few", "--gpus=3", "--set=train.lr=0.01")
    few += ("--set=model.gated={choices: [true, false], default: true}",)
    run = head.start(*words, *few, SWEEP_IDLE_SECONDS="30")  # long enough for all three to come
    until(lambda: workers(head) == 3, "three nodes are up", run)
    until(lambda: workers(head) == 2, "an idle node has gone", run)
    open_gate(head)
    assert "few: finished" in run.wait()
    until(lambda: workers(head) == 0, "the nodes have gone")
    assert not list((head.disk / "tmp" / "ray").glob("session_2*/artifacts/*/*/working_dirs/*"))
