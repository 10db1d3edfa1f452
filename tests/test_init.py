import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from orchestrator import api
from orchestrator.study.loading import Loader
from tests.layouts import make
from tests.studies import patterns, write_arrays, write_photos
from trainables.data.loading import load_dataset


def drafted(name):
    return {sweep.variant: sweep.study for sweep in Loader().load(Path(name))}


def test_photos_get_frozen_features_and_fine_tuning(cli, workspace):
    folder = write_photos("my #photos", 20, size=100)
    shutil.copy(f"{folder}/ant/0-0.png", f"{folder}/ant/copy.png")
    said = cli("init", folder).stdout
    assert all(words in said for words in ("ant 11, bee 10", "100×100", "1 exact duplicate"))
    studies = drafted("my #photos.yaml")
    assert list(studies) == ["quick", "features", "finetune", "ensemble"]
    assert studies["features"].space.dimensions["model.backbone"].count == 3
    assert studies["finetune"].parent == "my #photos/features"
    assert studies["features"].data.path == str(Path(folder).resolve())

    before = Path("my #photos.yaml").read_bytes()
    assert "exists already" in cli("init", folder, status=2).stderr
    assert Path("my #photos.yaml").read_bytes() == before


def test_many_small_skewed_images_get_a_small_net_and_a_balanced_metric(cli, jobs):
    labels = (np.arange(2100) % 10 == 0).astype(int)
    cli("init", write_arrays(images=patterns(labels, 8), labels=labels))
    assert list(drafted("images.yaml")) == ["scratch"]
    (sweep,) = api.run("images.yaml", candidates=1, epochs=2, folds=1).sweeps
    assert sweep.metric == "balanced_accuracy"
    assert sweep.best.test["balanced_accuracy"] > 0.8


def test_problems_are_reported_and_small_classes_get_fewer_folds(cli, workspace):
    cli("init", write_photos("few", 10))
    assert drafted("few.yaml")["features"].data.folds == 4
    Path(write_photos("bad"), "ant/broken.jpg").touch()
    assert "Problem: 1 image(s) cannot be read" in cli("init", "bad", status=2).stdout


def clinic(root="clinic", patients=20):
    lines = ["scan,grade,site,case"]
    lines += [f"{n},0{n % 2},{'xyz'[n % 3]},c{n % patients}" for n in range(40)]
    return make(root, *(f"scans/{n}.png" for n in range(40)), **{"meta.csv": "\n".join(lines)})


def test_the_choices_are_named_and_flags_settle_them(cli, workspace):
    said = cli("init", clinic(), status=2).stderr
    assert all(words in said for words in ("grade: 2 value(s)", "site: 3 value(s)", "--label"))
    assert not list(Path().glob("*.yaml"))
    assert "Did you mean 'grade'" in cli("init", "clinic", "--label", "grad", status=2).stderr

    flags = "--label", "grade", "--group", "case", "--name", "first", "--json"
    facts = json.loads(cli("init", "clinic", *flags).stdout)
    assert facts.items() >= {"study": "first.yaml", "images": 40, "groups": 20}.items()
    assert (facts["classes"], facts["multilabel"]) == (["00", "01"], False)
    data = drafted("first.yaml")["features"].data
    assert (data.layout, data.manifests, data.images) == ("manifest", ["meta.csv"], ["scans"])
    assert (data.columns.label, data.columns.group) == ("grade", "case")


def test_lone_images_count_as_groups_and_copies_do_not(cli, workspace):
    folder = write_photos("plain", 20)
    shutil.copy(f"{folder}/ant/0-0.png", f"{folder}/ant/copy.png")
    facts = json.loads(cli("init", folder, "--json").stdout)
    assert (facts["images"], facts["groups"]) == (21, 20)
    assert "has none" in cli("init", folder, "--group", "x", "--name", "y", status=2).stderr


def test_too_few_subfolders_are_not_hidden_by_fewer_folds(cli, workspace):
    make("few", *(f"{c}/{c}{p}/{n}.png" for c in "ab" for p in range(4) for n in range(6)))
    assert "data.subfolders: pooled" in cli("init", "few", status=2).stdout
    assert drafted("few.yaml")["features"].data.folds == 5
    cli("init", "few", "--name", "pooled", "--set", "data.subfolders=pooled")
    assert drafted("pooled.yaml")["features"].data.subfolders == "pooled"


def test_missing_files_are_a_problem_until_the_study_drops_them(cli, workspace):
    (clinic() / "scans/7.png").unlink()
    said = cli("init", "clinic", "--label", "grade", status=2).stdout
    assert "scans/7: No such file" in said and "are left out" not in said
    assert drafted("clinic.yaml")["features"].data.missing_files == "stop"
    study = Path("clinic.yaml")
    study.write_text(study.read_text().replace("# missing_files", "missing_files"))
    assert len(load_dataset(drafted(study)["features"].data).ids) == 39


def test_a_competition_s_unlabelled_test_folder_is_left_alone(cli, workspace):
    names = [f"train/{pet}.{n}.png" for pet in ("cat", "it's") for n in range(10)]
    make("pets", *names, "test/1.png", "test/2.png")
    said = cli("init", "pets", "--label-pattern", r"^([a-z']+)\.").stdout
    assert "20 images of 2 classes" in said and "2 image(s) are left out" in said
    data = drafted("pets.yaml")["features"].data
    assert (data.label_pattern, data.unlabelled, data.test) == (r"^([a-z']+)\.", "drop", 0.2)


@pytest.mark.parametrize(
    "locale",
    [
        {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"},
        {"PYTHONIOENCODING": "latin-1"},
    ],
)
def test_no_locale_crashes_a_command(workspace, locale):
    lines = [f"猫{n}.png,{'猫犬'[n % 2]}" for n in range(20)]
    make("写真", *(f"猫{n}.png" for n in range(20)), **{"a.csv": "\n".join(["path,label", *lines])})
    command = [sys.executable, "-m", "orchestrator.cli.main", "init", "写真"]
    done = subprocess.run(command, env=os.environ | locale, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert rb"\u732b 10" in done.stdout
    assert drafted("写真.yaml")["features"].data.path.endswith("写真")


def test_a_group_column_is_named_in_a_file_without_labels(cli, workspace):
    names = [f"{'ab'[n % 2]}/{n}.png" for n in range(40)]
    lines = ["file,case", *(f"{n}.png,c{n // 2}" for n in range(40))]
    make("ward", *names, **{"meta.csv": "\n".join(lines)})
    assert "Did you mean 'case'" in cli("init", "ward", "--group", "cas", status=2).stderr
    assert "Groups: 20" in cli("init", "ward", "--group", "case").stdout
    dataset = load_dataset(drafted("ward.yaml")["features"].data)
    assert (list(dataset.classes), len(set(dataset.groups))) == (["a", "b"], 20)


def test_a_folder_in_no_split_is_a_problem_and_not_yet_left_out(cli, workspace):
    names = [f"{part}/{c}/{n}.png" for part in ("train", "test") for c in "ab" for n in range(10)]
    said = cli("init", make("scenes", *names, "pred/1.png"), status=2).stdout
    assert "also images in pred" in said and "are left out" not in said
