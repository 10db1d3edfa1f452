"""The server command of mlflow/compose.yaml on PostgreSQL, shared by two owners."""

import importlib.util
import json
import secrets
from pathlib import Path

import pytest

from orchestrator.study.files import parse_yaml
from tests.cluster.hosts import CHECKOUT, HOME, Network, require, until
from tests.studies import write_photos, write_study

pytestmark = pytest.mark.slow

SERVER = "http://127.0.0.1:5000"
# The real command line and publisher, without Ray's start.
SWEEP = """
from orchestrator.cli.main import main
from orchestrator.run import command
from tests import inline

command.open_cluster, command.run_slots = inline.open_cluster, inline.run_slots
main()
"""
READ = """
import json
from orchestrator import api
from orchestrator.state.workspace import Workspace
from orchestrator.tracking.location import Location
from orchestrator.tracking.published import published_sweeps

print(json.dumps({
    each.owner: {
        "candidates": len(each.summary.candidates),
        "pictures": each.pictures is not None,
        "classes": list(api.load_winner(f"{each.owner}/{each.name}").card.classes),
    }
    for each in published_sweeps(Location.of(Workspace.default()))
}))
"""


def start_database(host, password):
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    if not found or importlib.util.find_spec("psycopg2") is None:
        pytest.skip("PostgreSQL or psycopg2 is not installed")
    programs = found[-1].parent
    nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    (host.disk / "tmp" / "password").write_text(password)
    (host.disk / "tmp" / "password").chmod(0o644)
    access = ["--username=mlflow", "--pwfile=/tmp/password", "--auth=scram-sha-256"]
    host.run(*nobody, programs / "initdb", "--no-sync", *access, "/tmp/database", folder="/tmp")
    control = [programs / "pg_ctl", "-D", "/tmp/database", "-l", "/tmp/database/log"]
    host.run(*nobody, *control, "-o", "-k /tmp -F", "start", folder="/tmp")
    host.run(programs / "createdb", "-h", "database", "-U", "mlflow", "mlflow", PGPASSWORD=password)


def start_server(host, password):
    """Only the folder for artifacts differs from the container's."""
    service = parse_yaml((CHECKOUT / "mlflow/compose.yaml").read_bytes())["services"]["server"]
    words = [word.replace("=/artifacts", f"={HOME}/artifacts") for word in service["command"]]
    server = host.start(*words, **service["environment"] | {"PGPASSWORD": password})
    until(lambda: "startup complete" in server.output, "MLflow serves", server)


def sweep(host, owner, *words, status=0):
    """Each owner has a workspace of their own."""
    environment = {"SWEEP_OWNER": owner, "SWEEP_HOME": f"of-{owner}", "PYTHONPATH": str(CHECKOUT)}
    command = ["python", "-c", SWEEP] if words[0] == "run" else ["sweep"]
    return host.run(*command, *words, status=status, MLFLOW_TRACKING_URI=SERVER, **environment)


def published(host):
    """As seen from an empty workspace."""
    done = host.run("python", "-c", READ, MLFLOW_TRACKING_URI=SERVER, SWEEP_HOME="empty")
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    """Two owners have each run a study named `tiny`: one on digits, one on their own images."""
    require("setpriv")
    with Network(tmp_path_factory.mktemp("hosts")) as network:
        host, password = network.add("laptop"), secrets.token_hex(8) + "@/:%"
        start_database(host, password)
        start_server(host, password)
        write_study("tiny", host.home)
        write_photos(host.home / "parts", classes=("bolt", "nut"))
        sweep(host, "first", "run", "tiny.yaml", "--candidates=3")
        sweep(host, "second", "run", "tiny.yaml", "--candidates=2", "--set=data.path=parts")
        yield host


def test_winners_load_from_an_empty_workspace_and_own_pictures_stay_home(host):
    assert published(host) == {
        "first": {"candidates": 3, "pictures": True, "classes": list("0123456789")},
        "second": {"candidates": 2, "pictures": False, "classes": ["bolt", "nut"]},
    }
    assert not (host.home / "empty" / "mlflow.db").exists()
    assert len(list((host.home / "artifacts").rglob("evidence/pictures.*"))) == 1
    assert list((host.home / "of-second").rglob("evidence/pictures.*"))


def test_the_printed_link_leads_a_new_browser_to_all_of_the_sweep(host):
    require("chromium")
    printed = sweep(host, "first", "ui").stdout
    host.run("python", "-m", "tests.browsing", printed, PYTHONPATH=str(CHECKOUT))


def test_a_report_needs_only_the_server_and_a_name_means_your_own(host):
    empty = {"MLFLOW_TRACKING_URI": SERVER, "SWEEP_HOME": "empty"}
    host.run("sweep", "report", "tiny", "--out=mine", SWEEP_OWNER="second", **empty)
    report = (host.home / "mine" / "report.md").read_text()
    assert "bolt" in report
    assert "digits" not in report


def test_a_name_that_two_others_use_is_refused_with_the_choices(host):
    refusal = sweep(host, "third", "report", "tiny", status=2).stderr
    assert "first/tiny" in refusal
    assert "second/tiny" in refusal


def test_delete_touches_only_your_own(host):
    sweep(host, "third", "delete", "tiny", status=2)
    sweep(host, "second", "delete", "first/tiny", status=2)
    sweep(host, "second", "delete", "tiny")
    assert list(published(host)) == ["first"]
