import json
import shlex
import shutil
from pathlib import Path

import pytest

from orchestrator import api
from orchestrator.cli.hosted import workspace_of
from orchestrator.cli.packing import REQUEST_FILE, pack
from orchestrator.cli.remote import hosted_command
from orchestrator.study.files import dump_yaml, read_study
from tests.cluster.gated import write_gated_study
from tests.studies import write_study
from trainables.errors import InputError


@pytest.fixture
def project(workspace):
    for name in ("project/base", "packed"):
        Path(name).mkdir(parents=True)
    return Path("project")


def test_studies_load_on_the_head_with_their_parents_and_model_code(
    project, workspace, monkeypatch
):
    write_gated_study("parent", project / "base")
    (project / "base" / "private.py").write_text("KEY = 1")
    variants = {"own": {"from": "base/parent.yaml"}, "shipped": {"from": "quickstart"}}
    child = {"data": {"name": "digits"}, "variants": variants}
    (project / "child.yaml").write_text(dump_yaml(child))
    pack(Path("packed"), ["project/child.yaml"], {"overrides": {"train.epochs": 7}})
    shutil.rmtree(project)

    monkeypatch.chdir("packed")
    order = json.loads(Path(REQUEST_FILE).read_text())
    own, shipped = api.make_request(*order.pop("studies"), **order).sweeps(workspace)
    assert (own.name, own.study.epochs, shipped.name) == ("child/own", 7, "child/shipped")
    model = Path(own.study.model["name"].removesuffix(":build"))
    assert model.is_relative_to(Path.cwd())
    assert {file.name for file in model.parent.iterdir()} == {"gated_model.py", "gate_settings.py"}


def test_a_model_named_by_set_travels_too(project):
    write_gated_study("unused", project)
    overrides = {"model.name": "project/gated_model.py:build"}
    pack(Path("packed"), ["quickstart"], {"overrides": overrides})
    name = json.loads(Path("packed", REQUEST_FILE).read_text())["overrides"]["model.name"]
    assert Path("packed", name.removesuffix(":build")).is_file()


@pytest.mark.parametrize("path", ["~/photos", "/data/photos", "photos"])
def test_images_are_named_and_not_carried(project, path):
    pack(Path("packed"), [write_study("own", project, data={"path": path})], {"overrides": {}})
    expected = str(project.resolve() / path) if path == "photos" else path
    assert read_study(Path("packed/own.yaml"))["data"]["path"] == expected


def test_two_files_of_one_name_are_refused(project):
    studies = [write_study("same", folder) for folder in (project, project / "base")]
    with pytest.raises(InputError, match="both named 'same'"):
        pack(Path("packed"), studies, {"overrides": {}})


def test_a_missing_model_file_is_refused_before_any_cluster_is_asked(project, cli):
    study = write_study(model={"name": "absent.py:build"})
    assert "absent.py" in cli("submit", study, "--address=auto", status=2).output


def test_the_command_keeps_text_as_text_and_leaves_credentials_out(workspace, monkeypatch):
    monkeypatch.setenv("SWEEP_OWNER", "a b; $(c)")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "https://me:secret@tracking.test/base?token=secret")
    words = shlex.split(hosted_command("show", "it's"))
    assert words[-4:] == ["a b; $(c)", "https://tracking.test/base", "show", "it's"]
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "postgresql://me:secret@tracking.test/base")
    assert shlex.split(hosted_command())[-1] == ""


def test_each_owner_has_one_folder_of_their_own():
    folders = [Path(workspace_of(owner)) for owner in ("a", "..", ".", "../a", "a/b", "%2E")]
    assert len(set(folders)) == len(folders)
    assert all(each.parent == Path("~/sweep-workspaces") and each.name != ".." for each in folders)
