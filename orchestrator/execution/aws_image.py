"""Giving AWS workers the image that the head runs. `cluster.yaml` runs this on the head.

The cluster file names its image as `resolve:ssm:PARAMETER`, which EC2 looks up with the caller's
permissions. The role that Ray gives the head may not read parameters, so the head launches workers
by the id of its own image. That also keeps all nodes alike when a newer image is published.
"""

import json
import sys
from pathlib import Path
from typing import Any

import boto3


def pin_image(config: dict[str, Any], image_id: str) -> None:
    """Set this id in every node type that names the same image as the head."""
    nodes = {name: each["node_config"] for name, each in config["available_node_types"].items()}
    named = nodes[config["head_node_type"]].get("ImageId")
    for node in nodes.values():
        if node.get("ImageId") == named:
            node["ImageId"] = image_id


def _image_of_head(config: dict[str, Any]) -> str:
    provider, name = config["provider"], config["cluster_name"]
    ec2 = boto3.resource("ec2", provider["region"], **provider.get("aws_credentials", {}))
    filters = [
        {"Name": "instance-state-name", "Values": ["pending", "running"]},
        {"Name": "tag:ray-cluster-name", "Values": [name]},
        {"Name": "tag:ray-node-type", "Values": ["head"]},
    ]
    heads = list(ec2.instances.filter(Filters=filters))
    if len(heads) != 1:
        sys.exit(f"The cluster '{name}' needs one head, but EC2 lists {[h.id for h in heads]}.")
    return heads[0].image_id


def main(source: Path, target: Path) -> None:
    """Copy the autoscaler's configuration, with the image pinned.

    `ray up` rewrites the source while the autoscaler runs, which would take the workers for
    outdated and end them. So the autoscaler reads the target, which is replaced in one step.
    """
    config = json.loads(source.read_text())  # `ray up` writes JSON, whatever the suffix
    pin_image(config, _image_of_head(config))
    draft = target.with_suffix(".new")
    draft.touch(mode=0o600)  # the configuration may hold credentials
    draft.write_text(json.dumps(config))
    draft.replace(target)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
