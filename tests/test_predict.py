"""`sweep predict` with a CSV file of images, and with one for its answers."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from orchestrator import api
from tests.studies import write_photos, write_study


@pytest.fixture
def trained(jobs):
    """A winner, and three more images in kaggle/test/ with namesakes in kaggle/train/."""
    data = {"path": write_photos("photos", classes=("=ant", "bee")), "folds": 1}
    api.run(write_study(data=data, train={"lr": 0.01}))
    files = sorted(Path(write_photos("new", 3, seed=1)).rglob("*.png"), key=lambda file: file.name)
    for part in ("train", "test"):
        Path("kaggle", part).mkdir(parents=True)
        for name, file in zip(("007", "-8", "9"), files, strict=True):
            shutil.copy(file if part == "test" else files[0], f"kaggle/{part}/{name}.png")
    return api.load_winner("tiny").file_probabilities(files)


def read(file):
    return pd.read_csv(file, dtype={0: str})


def test_a_list_of_ids_gets_every_probability_or_a_submission(trained, cli):
    Path("kaggle/test.csv").write_text("\ufeffImageId\r\n9\r\n007\r\n-8\r\n")
    cli("predict", "tiny", "kaggle/test.csv", "--out", "answers.csv")
    table, chances = read("answers.csv"), trained[[2, 0, 1]]
    assert list(table) == ["ImageId", "label", "confidence", "'=ant", "bee"]
    assert list(table["ImageId"]) == ["9", "007", "-8"]
    assert table[["'=ant", "bee"]].to_numpy() == pytest.approx(chances, abs=1e-6)
    assert list(table["label"]) == list(np.array(["'=ant", "bee"])[chances.argmax(1)])
    assert len(api.predict("tiny", "new", out="answers.csv").table()) == 3
    Path("kaggle/train.csv").write_text("uid\n007\n9\n")
    answers = api.predict("tiny", "kaggle/train.csv")
    assert answers.probabilities == pytest.approx(trained[[0, 0]], abs=1e-6)
    assert list(answers.table()["uid"]) == ["007", "9"]

    def submit(header, *options, status=0):
        rows = "".join(f"{name}{',0' * header.count(',')}\n" for name in ("007", "-8", "9"))
        Path("kaggle/sample.csv").write_text(f"{header}\n{rows}")
        words = "kaggle/sample.csv", "--out", "entry.csv", "--submission", *options
        said = cli("predict", "tiny", *words, status=status).stderr
        return said if status else read("entry.csv")

    assert list(submit("id,target")["target"]) == list(np.array(["=ant", "bee"])[trained.argmax(1)])
    chances = submit("id,target", "--positive", "bee")["target"]
    assert list(chances) == pytest.approx(trained[:, 1], abs=1e-6)
    assert submit("id,bee,=ant").iloc[:, 1:].to_numpy() == pytest.approx(trained[:, ::-1], abs=1e-6)
    assert "unlike wasp" in submit("id,bee,wasp", status=2)
    assert "Did you mean 'bee'?" in submit("id,target", "--positive", "be", status=2)


def test_bad_lists_are_explained_before_a_model_is_needed(workspace, cli):
    write_photos("photos", 2)
    Path("lists").mkdir()
    Path("lists/a.csv").write_text("file\n0-0.png\nlost.png\n")

    def refusal(*words):
        return cli("predict", "tiny", "lists/a.csv", *words, status=2).stderr

    assert "line 3: lost.png" in refusal("--images", "photos")
    Path("lists/a.csv").write_text("file\n../photos/ant/0-0.png\n")
    Path("labels.csv").write_text("file,label\nother.png,ant\n")
    assert "other than earlier answers" in refusal("--out", "labels.csv")
    assert "no folder" in refusal("--images", "fotos")
    assert "is the list of images" in refusal("--out", "lists/a.csv")
    assert "should end in .csv" in refusal("--out", "photos/ant/0-0.png")
    assert "give it alone" in refusal("photos")
    assert Path("lists/a.csv").read_text().startswith("file\n")
