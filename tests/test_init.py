import shutil
from pathlib import Path

import numpy as np

from orchestrator import api
from orchestrator.study.loading import Loader
from tests.studies import patterns, write_arrays, write_photos


def drafted(name):
    return {sweep.variant: sweep.study for sweep in Loader().load(Path(name))}


def test_photos_get_frozen_features_and_fine_tuning(cli, workspace):
    folder = write_photos("my #photos", 20, size=100)
    shutil.copy(f"{folder}/ant/0-0.png", f"{folder}/ant/copy.png")
    said = cli("init", folder).stdout
    assert all(words in said for words in ("ant 11, bee 10", "100×100", "1 exact duplicate"))
    studies = drafted("my #photos.yaml")
    assert [study.model["name"] for study in studies.values()] == ["features", "resnet18"]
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
    assert "Problem: 1 image(s) cannot be read" in cli("init", "bad").stdout
