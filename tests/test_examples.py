"""The worked examples of the manual, on a few tiny images."""

import re
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

from orchestrator import api
from orchestrator.study import drafting
from tests import inline
from tests.studies import invent_weights, patterns, write_photos
from tests.test_first_steps import ROOT, shown

pytestmark = pytest.mark.slow
PAGE = "docs/examples.md"


@pytest.fixture
def follow(jobs, cli, workspace):
    """Writes a section's study files and runs its commands, with little training."""
    for backbone in ("resnet18", *drafting._BACKBONES, drafting._SMALL_BACKBONE):
        invent_weights(backbone)

    def follow(heading, *limits):
        section = (ROOT / PAGE).read_text(encoding="utf-8").split(heading)[1].split("\n## ")[0]
        for name, study in re.findall(r"```yaml\n# (\S+)\n(.*?)```", section, re.DOTALL):
            Path(name).write_text(study)
        inline.empty_store(workspace)
        commands = shown(PAGE, heading)
        return [cli(*words, *(limits if words[0] == "run" else ())).stdout for words in commands]

    return follow


def write_images(folder, labels, seed=0):
    Path(folder).mkdir(parents=True)
    for number, image in enumerate(patterns(labels, 32, seed=seed)):
        Image.fromarray(image).save(f"{folder}/{seed}{number:03}.png")
    return [f"{seed}{number:03}" for number in range(len(labels))]


def test_a_kaggle_competition(follow):
    labels, wanted = [0, 1] * 20, [1, 0, 0]
    ids = write_images("leaves/train_images", labels)
    pd.DataFrame({"image_id": ids, "label": labels}).to_csv("leaves/train.csv", index=False)
    ids = write_images("leaves/test_images", wanted, seed=1)
    pd.DataFrame({"image_id": ids, "label": 0}).to_csv("leaves/sample_submission.csv", index=False)
    follow("## A Kaggle competition", "--candidates", 1, "--epochs", 1)
    entry = pd.read_csv("entry.csv", dtype=str)
    assert list(entry) == ["image_id", "label"] and list(entry["image_id"]) == ids
    assert set(entry["label"]) <= {"0", "1"}


def test_patient_data(follow):
    labels = [0, 0, 1, 1] * 15
    columns = {"file": write_images("scans/images", labels), "diagnosis": labels}
    columns["patient"] = [f"P{number // 2}" for number in range(60)]
    pd.DataFrame(columns).to_csv("scans/labels.csv", index=False)
    *_, printed = follow("## Patient data", "--candidates", 1, "--epochs", 1)
    assert "no threshold can be certified" in printed
    table = pd.read_csv("report/tables/scans-scratch-predictions.csv", dtype=str).sort_values(
        "file"
    )
    places = (table["split"] + table["fold"].fillna("")).to_numpy()
    assert (places[::2] == places[1::2]).all()


def test_choosing_a_backbone(follow):
    write_photos("photos", 30)
    _, printed = follow("## Choosing a backbone", "--set", "model.input_size=32")
    assert "is recommended" in printed
    assert Path("report/figures/latency-photos.pdf").exists()


def test_seeds_and_an_ablation(follow):
    write_photos("photos")
    follow("## Seeds and an ablation", "--epochs", 1)
    assert Path("report/tables/ablation-ablation-reference.tex").read_text().count(r"\pm") == 3


def test_a_size_or_latency_limit(follow):
    write_photos("photos")
    follow("## A size or latency limit", "--epochs", 1, "--candidates", 3)
    assert max(each.parameters for each in api.show("small")[0].candidates) <= 200_000
    assert Path("small.onnx").stat().st_size


def test_reading_the_evidence(jobs):
    (sweep,) = api.run("quickstart", candidates=1, epochs=1, folds=2).sweeps
    page, names = (ROOT / "docs/evidence.md").read_text(encoding="utf-8"), {}
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0], names)
    assert names["accuracy"] == sweep.best.test["accuracy"]
