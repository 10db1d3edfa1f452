"""The reason why no node comes, from both of Ray's real autoscalers over a cloud that refuses."""

import json

import pytest
from ray.autoscaler._private.fake_multi_node.node_provider import FakeMultiNodeProvider
from ray.autoscaler.node_launch_exception import NodeLaunchException

from orchestrator.execution.launch_failures import explain, launch_failures
from tests.cluster.hosts import CHECKOUT, Network, require
from tests.cluster.test_autoscaling import CONFIG, HEAD_ID

WATCH = """
import json, time
import ray
from orchestrator.execution import launch_failures as module

def wait(wanted):
    deadline = time.monotonic() + 120
    while bool(found := module.launch_failures()) != wanted and time.monotonic() < deadline:
        time.sleep(0.5)
    return found

ray.init("auto", log_to_driver=False)
seen = {"before": module.launch_failures()}
demand = ray.util.placement_group([{"GPU": 1}])
seen["first"] = wait(True)
time.sleep(4)  # several more attempts
seen["later"] = module.launch_failures()
ray.util.remove_placement_group(demand)
module._RECENT_SECONDS = 3
seen["after"] = wait(False)
print(json.dumps(seen))
"""


class FullCloud(FakeMultiNodeProvider):
    def create_node_with_resources_and_labels(self, *details):
        raise NodeLaunchException("InsufficientInstanceCapacity", "No Spot capacity.", None)


@pytest.mark.slow
@pytest.mark.parametrize("version", [1, 2])
def test_a_refused_launch_is_explained_for_as_long_as_the_node_is_wanted(version, tmp_path):
    require()
    provider = CONFIG["provider"] | {"module": f"{__name__}.FullCloud"}
    with Network(tmp_path) as network:
        head = network.add("head")
        config = json.dumps(CONFIG | {"provider": provider})
        (head.home / "ray_bootstrap_config.yaml").write_text(config)
        head.run("ray", "get-auth-token", "--generate")
        head.start(
            *("ray", "start", "--head", "--num-cpus=0", "--include-dashboard=false"),
            *("--object-store-memory=200000000", "--disable-usage-stats"),
            "--autoscaling-config=~/ray_bootstrap_config.yaml",
            PYTHONPATH=str(CHECKOUT),
            RAY_FAKE_CLUSTER="1",
            RAY_enable_autoscaler_v2=str(version - 1),
            RAY_CLOUD_INSTANCE_ID=HEAD_ID,
            RAY_OVERRIDE_NODE_ID_FOR_TESTING=HEAD_ID,
            RAY_NODE_TYPE_NAME="ray.head.default",
            AUTOSCALER_UPDATE_INTERVAL_S="1",
        ).wait()
        seen = json.loads(head.run("python", "-c", WATCH).stdout)
    (message,) = seen["first"]
    assert "'gpu' (InsufficientInstanceCapacity: No Spot capacity)" in message
    assert "another instance type" in message
    assert seen == {"before": [], "first": [message], "later": [message], "after": []}


def test_without_a_cluster_there_is_nothing_to_say():
    assert launch_failures() == []


@pytest.mark.parametrize(
    ("reason", "remedy"),
    [
        ("MaxSpotInstanceCountExceeded: Max spot instance count exceeded", "spot quota"),
        ("VcpuLimitExceeded: You have requested more vCPU capacity than", "account's quota"),
        ("RequestLimitExceeded: Request limit exceeded.", "throttling"),
        ("UnauthorizedOperation: You are not authorized", "head's role"),
        ("InvalidAMIID.NotFound: The image id does not exist", "cluster file"),
        ("", "monitor.log"),
    ],
)
def test_the_remedy_fits_the_error(reason, remedy):
    assert remedy in explain("gpu", reason)


def test_what_differs_between_attempts_is_left_out():
    reason = "UnauthorizedOperation: No. Encoded authorization failure message: {}"
    assert explain("gpu", reason.format("aB3")) == explain("gpu", reason.format("Zx9"))
