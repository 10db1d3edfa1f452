"""`ray up cluster.yaml`, unedited, against moto. Hosts with no way out stand in for instances."""

import json

import pytest

from tests.cluster.hosts import ADDRESSES, CHECKOUT, HOME, Network, until
from tests.cluster.logins import canary_of, lend_dependencies, require_ray_up, switch_on
from tests.studies import write_study

KEY = ".ssh/ray-autoscaler_us-west-2.pem"  # which Ray makes
IMAGE, NEWER_IMAGE = "ami-00000000000000001", "ami-00000000000000002"
INSTANCES = """
import boto3, json
pages = boto3.client("ec2", "us-west-2").describe_instances()["Reservations"]
print(json.dumps([each for page in pages for each in page["Instances"]], default=str))
"""


def account(caller):
    return {
        "AWS_ENDPOINT_URL": f"http://{ADDRESSES['laptop']}:5000",
        "AWS_ACCESS_KEY_ID": caller,
        "AWS_SECRET_ACCESS_KEY": "fake",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


def start_cloud(laptop):
    laptop.environment |= account("laptop")
    (laptop.home / "newest-image").write_text(IMAGE)
    settings = {"PYTHONPATH": str(CHECKOUT), "MOTO_IAM_LOAD_MANAGED_POLICIES": "true"}
    server = laptop.start("python", "-m", "tests.cluster.mock_aws", **settings)
    until(lambda: "Running on" in server.output, "moto listens", server)


def instances(laptop):
    """By instance type."""
    listed = json.loads(laptop.run("python", "-c", INSTANCES).stdout)
    by_type = {each["InstanceType"]: each for each in listed}
    assert len(by_type) == len(listed)
    return by_type


@pytest.mark.slow
def test_the_cluster_comes_up_explains_a_missing_quota_gains_a_worker_and_goes(tmp_path):
    require_ray_up()
    with Network(tmp_path) as network:
        laptop, head, ant = (network.add(name) for name in ("laptop", "head", "ant"))
        start_cloud(laptop)
        up = laptop.start("env", "-C", CHECKOUT, "ray", "up", "--yes", "cluster.yaml")
        until((laptop.home / KEY).exists, "Ray has made a key pair", up)
        for host in (head, ant):
            with (host.disk / "passwd").open("a") as users:
                users.write(f"ubuntu:*:0:0::{HOME}:/bin/bash\n")
            lend_dependencies(host, SWEEP_DEVICE="cpu", **account(host.name))
            switch_on(host, laptop, KEY)
        up.wait()
        assert list(instances(laptop)) == ["m6i.xlarge"]

        (laptop.home / "newest-image").write_text(NEWER_IMAGE)
        write_study("tiny", head.home, search={"candidates": 1})
        run = head.start(HOME / "sweep-venv/bin/sweep", "run", "tiny.yaml", "--address=auto")
        until(lambda: "cannot launch" in run.output, "the run says why it waits", run)
        assert "'gpu' (MaxSpotInstanceCountExceeded: " in run.output

        (laptop.home / "spot-quota").touch()
        assert "tiny: finished" in run.wait()
        assert run.output.count("cannot launch") == 1
        launched = instances(laptop)
        assert [each["ImageId"] for each in launched.values()] == [IMAGE, IMAGE]
        assert launched["g5.xlarge"]["InstanceLifecycle"] == "spot"
        assert canary_of(ant) == canary_of(head)

        laptop.run("ray", "down", "--yes", "cluster.yaml", folder=CHECKOUT)
        assert {each["State"]["Name"] for each in instances(laptop).values()} == {"terminated"}


def test_a_node_type_with_an_image_of_its_own_keeps_it():
    from orchestrator.execution.aws_image import pin_image

    named = {"head": "resolve:ssm:/newest", "same": "resolve:ssm:/newest", "own": NEWER_IMAGE}
    types = {name: {"node_config": {"ImageId": image}} for name, image in named.items()}
    pin_image({"head_node_type": "head", "available_node_types": types}, IMAGE)
    images = [each["node_config"]["ImageId"] for each in types.values()]
    assert images == [IMAGE, IMAGE, NEWER_IMAGE]
