"""`sweep report` on sweeps that were really trained and published."""

import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, f1_score

from orchestrator import api
from orchestrator.report.results import Results
from orchestrator.report.sections.pictures import example_indices, mistake_indices
from orchestrator.tracking.location import Location
from orchestrator.tracking.reader import find_winner
from tests import inline
from tests.studies import write_study

FIGURES = {"parameters", "importance", "progress", "size", "curves", "confusion", "roc", "coverage"}
FIGURES |= {"calibration", "examples", "mistakes", "kernels", "feature-maps", "saliency"}


def test_a_report_from_mlflow_alone(workspace, jobs, cli, tmp_path):
    grid = {"model": {"filters": {"choices": [2, 4]}}, "train": {"lr": {"choices": [0.003, 0.02]}}}
    (trained,) = api.run(write_study(**grid, search={"sampler": "grid"})).sweeps
    inline.publish(workspace)
    for folder in workspace.folders():
        shutil.rmtree(folder.path)

    printed = cli("report", "--max-leakage", 0.01).stdout
    out, sweep = tmp_path / "report", find_winner(Location.of(workspace), "tiny")
    labels = sweep.evidence.labels[sweep.evidence.test_rows]
    answers = sweep.evidence.test_probabilities.argmax(1)
    (row,) = pd.read_csv(out / "tables/comparison-digits.csv").to_dict("records")
    assert row["Accuracy"] == pytest.approx(accuracy_score(labels, answers))
    assert row["F1"] == pytest.approx(f1_score(labels, answers, average="macro"))
    for text in (printed, (out / "report.md").read_text(), (out / "report.html").read_text()):
        assert f"tiny reaches accuracy {row['Accuracy']:.2%}" in text
        assert "The data is too little" in text
    figures = {f"tiny-{name}" for name in FIGURES} | {"samples-digits"}
    for kind in ("png", "pdf"):
        drawn = {file.stem for file in out.glob(f"figures/*.{kind}")}
        assert drawn - {"tiny-suspected-labels"} == figures
    assert row["Input size"] == "8×8" and row["Latency low"] <= row["Latency (ms)"]

    # The report finds again the very images that the slot chose thumbnails for.
    (winner,) = Results([sweep]).winners
    for places in (example_indices(winner), mistake_indices(winner.test)):
        assert np.isin(winner.test.rows[places[:16]], sweep.pictures.rows).all()

    (again,) = api.run(out / "studies/tiny-winner.yaml").sweeps
    assert again.best.mean == trained.best.mean
    assert again.best.test == trained.best.test

    assert "Did you mean 'tiny'?" in cli("report", "tinny", status=2).stderr
    next(workspace.root.rglob("summary.json")).write_text("{")
    assert "the summary of 'tiny' in MLflow is damaged" in cli("report", status=1).stderr


def test_bad_input_is_explained_and_writes_nothing(workspace, cli, tmp_path):
    (tmp_path / "taken").touch()
    assert "no sweeps yet" in cli("report", status=2).stderr
    assert "between 0 and 1" in cli("report", "--max-leakage", 5, status=2).stderr
    assert "is a file" in cli("report", "--out", "taken", status=2).stderr
    assert not (tmp_path / "report").exists()


def test_reporting_imports_neither_torch_nor_ray():
    code = (
        "import sys, orchestrator.report.build; sys.exit(bool({'torch', 'ray'} & {*sys.modules}))"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
