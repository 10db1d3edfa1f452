"""Workspaces written by releases must open whole in every later version.

Each archive holds `tiny.yaml` and its workspace, with one finished sweep of four candidates.
"""

import json
import tarfile
from pathlib import Path

import pytest

from orchestrator import api
from tests.records import check_records

ARCHIVES = sorted(Path(__file__).with_name("fixtures").glob("workspace-*.tar.gz"))


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda file: file.name)
def test_a_stored_workspace_shows_reports_predicts_and_extends(archive, jobs, workspace, cli):
    from sklearn.datasets import load_digits

    with tarfile.open(archive) as stored:
        stored.extractall(filter="data")
    recorded = json.loads(Path("best.json").read_bytes())

    (sweep,) = api.run("tiny.yaml").sweeps
    api.run("tiny.yaml", overrides={"train.rotation": 0})  # a newer key, as `from:` spells it out
    assert not jobs
    assert sweep.best.model_dump(include=recorded.keys()) == recorded
    cli("report")
    assert f"{recorded['test']['accuracy']:.2%}" in Path("report/report.md").read_text()

    digits, tested = load_digits(), workspace.folder("tiny").split()["fold_ids"] == -1
    pixels = (digits.images[tested, ..., None] * 255 / 16).round().astype("uint8")
    answers = api.load_winner("tiny").probabilities(pixels).argmax(1)
    assert (answers == digits.target[tested]).mean() == recorded["test"]["accuracy"]

    (longer,) = api.run("tiny.yaml", candidates=12).sweeps
    assert [c.params for c in longer.candidates[:4]] == [c.params for c in sweep.candidates]
    assert (longer.study.search.sampler, longer.rungs) == ("tpe", sweep.rungs)
    assert not [candidate.reason for candidate in longer.candidates if candidate.reason]
    cli("sync")
    check_records(workspace, "tiny")
