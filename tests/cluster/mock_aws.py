"""moto's server, with what it lacks for `ray up`. Run it as a module, on the host `laptop`.

- Instances have the addresses of the test's hosts.
- `resolve:ssm:` works for the laptop, and not for the head, whose role lacks the permission.
- Files in the current folder say which image is the newest, and whether there is a spot quota.
"""

from pathlib import Path

from moto.ec2.exceptions import EC2ClientError
from moto.ec2.models.instances import Instance
from moto.ec2.responses.instances import InstanceResponse
from moto.server import main

from tests.cluster.hosts import ADDRESSES

_run_instances = InstanceResponse.run_instances


def run_instances(request):
    parameters = request._get_params()
    if parameters["ImageId"].startswith("resolve:ssm:"):
        if "Credential=laptop/" not in request.headers["Authorization"]:
            raise EC2ClientError("SsmAccessDenied", "Not authorized to perform ssm:GetParameters.")
        parameters["ImageId"] = Path("newest-image").read_text()
    if "InstanceMarketOptions" in parameters and not Path("spot-quota").exists():
        raise EC2ClientError("MaxSpotInstanceCountExceeded", "Max spot instance count exceeded")
    return _run_instances(request)


def address_of(instance):
    tags = {tag["key"]: tag["value"] for tag in instance.get_tags()}
    return ADDRESSES["head" if tags.get("ray-node-type") == "head" else "ant"]


if __name__ == "__main__":
    InstanceResponse.run_instances = run_instances
    Instance.private_ip_address = Instance.public_ip_address = property(address_of)
    main(["--host", ADDRESSES["laptop"], "--port", "5000"])
