"""The cluster files and the compose file, as far as they can be checked without starting them."""

import json
import tomllib
from pathlib import Path

import pytest
import yaml  # the reader that Ray uses

from tests.cluster.hosts import CHECKOUT

FILES = ("cluster.yaml", "cluster-ssh.yaml")


def read(name):
    return yaml.safe_load((CHECKOUT / name).read_text())


@pytest.mark.parametrize("name", FILES)
def test_a_cluster_file_fits_rays_schema(name):
    import jsonschema
    import ray

    schema = Path(ray.__file__).parent / "autoscaler" / "ray-schema.json"
    jsonschema.validate(read(name), json.loads(schema.read_text()))


@pytest.mark.parametrize("name", FILES)
def test_a_cluster_has_a_token_a_private_dashboard_and_no_usage_statistics(name):
    config = read(name)
    head, worker = (config[f"{kind}_start_ray_commands"][-1] for kind in ("head", "worker"))
    assert "RAY_AUTH_MODE=token ray start" in head
    assert "RAY_AUTH_MODE=token ray start" in worker
    assert ".ray/auth_token" in config["cluster_synced_files"]
    assert "--dashboard-host=127.0.0.1" in head
    assert "--disable-usage-stats" in head
    assert "--disable-usage-stats" in worker
    assert "security_group" not in config["provider"]  # it could only open further ports


@pytest.mark.parametrize("name", FILES)
def test_nodes_get_what_the_package_is_built_from_and_nothing_else(name):
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
    packages = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    needed = {"pyproject.toml", project["project"]["readme"], *packages}
    assert read(name)["file_mounts"] == {f"~/sweep-source/{each}": each for each in needed}


def test_aws_has_an_on_demand_head_and_spot_workers_from_zero():
    config = read("cluster.yaml")
    workers = config["available_node_types"]
    head = workers.pop(config["head_node_type"])
    assert "InstanceMarketOptions" not in head["node_config"]
    for each in workers.values():
        assert each["min_workers"] == 0
        assert each["node_config"]["InstanceMarketOptions"] == {"MarketType": "spot"}


def test_the_slurm_scripts_differ_only_in_their_number_of_nodes():
    one, several = (
        {line for line in file.read_text().splitlines() if not line.startswith("# ")}
        for file in (CHECKOUT / "slurm/one-node.sbatch", CHECKOUT / "slurm/several-nodes.sbatch")
    )
    assert one ^ several == {"#SBATCH --nodes=1", "#SBATCH --nodes=2"}


def test_the_tracking_server_is_local_and_has_no_built_in_password():
    services = read("mlflow/compose.yaml")["services"]
    assert [port for each in services.values() for port in each.get("ports", [])] == [
        "127.0.0.1:5000:5000"
    ]
    for service, key in (("database", "POSTGRES_PASSWORD"), ("server", "PGPASSWORD")):
        assert services[service]["environment"][key].startswith("${POSTGRES_PASSWORD:?")
    assert not (CHECKOUT / "mlflow" / "__init__.py").exists()
