"""Giving AWS workers the image that the head runs. `cluster.yaml` runs this on the head.

The cluster file names its image as `resolve:ssm:PARAMETER`, which EC2 looks up with the caller's
permissions. The role that Ray gives the head may not read parameters, so the head launches workers
by the id of its own image. That also keeps all nodes alike when a newer image is published.
"""

import json
import sys
from pathlib import Path
from typing import Any

from ray.autoscaler._private.aws.node_provider import AWSNodeProvider
from ray.autoscaler.tags import NODE_KIND_HEAD, TAG_RAY_NODE_KIND


def pin_image(config: dict[str, Any], image_id: str) -> None:
    """Set this id in every node type that names the same image as the head."""
    nodes = {name: each["node_config"] for name, each in config["available_node_types"].items()}
    named = nodes[config["head_node_type"]].get("ImageId")
    for node in nodes.values():
        if node.get("ImageId") == named:
            node["ImageId"] = image_id


def _image_of_head(config: dict[str, Any]) -> str:
    provider = AWSNodeProvider(config["provider"], config["cluster_name"])
    heads = provider.non_terminated_nodes({TAG_RAY_NODE_KIND: NODE_KIND_HEAD})
    if len(heads) != 1:
        sys.exit(f"The cluster '{config['cluster_name']}' needs one head, but EC2 lists {heads}.")
    return provider.ec2.Instance(heads[0]).image_id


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
