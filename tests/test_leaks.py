"""Ordinary data that would inflate a score, through whole sweeps."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from orchestrator import api
from tests import inline
from tests.studies import invent_weights, write_photos, write_study
from trainables.data.splits import TEST

ONE_MLP = {"model": {"name": "mlp"}, "train": {"lr": 0.01, "epochs": 1}}


def write_patients(root, frames, patients=range(30)):
    """class/patient/frame.png, where no two frames look alike."""
    for patient in patients:
        folder = Path(root, ("ill", "well")[patient % 2], f"Mustermann{patient:02}")
        folder.mkdir(parents=True, exist_ok=True)
        for frame in frames:
            pixels = np.random.default_rng([patient, frame]).integers(0, 256, (16, 16, 3), np.uint8)
            Image.fromarray(pixels).save(folder / f"{frame}.png")
    return root


def run(name="tiny", **data):
    (sweep,) = api.run(write_study(name, data=data, **ONE_MLP)).sweeps
    return sweep


def fold_ids_by_patient(workspace, name="tiny"):
    split, fold_ids = workspace.folder(name).split(), {}
    for id, fold_id in zip(split["ids"].tolist(), split["fold_ids"].tolist(), strict=True):
        fold_ids.setdefault(id.split("/")[1], set()).add(fold_id)
    return fold_ids


def test_a_patients_folder_stays_in_one_fold_and_its_name_out_of_mlflow(jobs, workspace):
    write_patients("old", range(3))
    Path("old/ill/Mustermann00/letter.docx").touch()  # which a note names
    run(path="old")
    assert all(len(fold_ids) == 1 for fold_ids in fold_ids_by_patient(workspace).values())
    inline.publish(workspace)
    files = [file for file in (workspace.root / "artifacts").rglob("*") if file.is_file()]
    assert any(file.name == "evidence.npz" for file in files)
    for file in (*files, workspace.root / "mlflow.db"):
        assert b"Mustermann" not in file.read_bytes()
        if file.suffix == ".npz":
            assert not any("Mustermann" in str(each.tolist()) for each in np.load(file).values())


def test_evaluate_leaves_out_new_images_of_known_patients_wherever_it_runs(jobs, workspace, cli):
    def evaluate(*words):
        result = json.loads(cli("evaluate", "tiny", "new", "--json", *words).stdout)
        return result["images"], result["left_out"]

    run(path=write_patients("old", range(3)))
    inline.publish(workspace)
    write_patients("new", [9], range(34))
    assert evaluate() == (10, 24)  # six test patients and four strangers
    assert api.evaluate("tiny", write_patients("one", [9], [40, 42])).images == 2  # one class
    shutil.move("old", "moved")
    assert evaluate() == (10, 24)
    workspace.folder("tiny").remove()  # as on a colleague's machine
    assert "--data" in cli("evaluate", "tiny", "new", status=2).stderr
    assert evaluate("--data", "moved") == (10, 24)


def test_from_keeps_a_searched_patients_new_images_out_of_the_test_set(jobs, workspace):
    run(path=write_patients("old", range(3)))
    write_patients("new", range(5, 8))
    Path("next.yaml").write_text("from: tiny\ndata: {path: new, folds: 3, seed: 5}")
    api.run("next.yaml")
    assert fold_ids_by_patient(workspace, "next") == fold_ids_by_patient(workspace)


def test_from_protects_published_data_under_any_limit_and_through_a_chain(jobs, workspace):
    run(limit=1200)
    Path("small.yaml").write_text("from: tiny\ndata: {name: digits, limit: 300, folds: 2, seed: 1}")
    Path("large.yaml").write_text("from: small\ndata: {name: digits, folds: 2, seed: 2}")
    searched = workspace.folder("tiny").split()["fold_ids"] >= 0
    for name, tested in (("small", 60), ("large", 359)):
        api.run(f"{name}.yaml")
        fold_ids = workspace.folder(name).split()["fold_ids"]
        assert not searched[fold_ids == TEST].any()
        assert (fold_ids == TEST).sum() == pytest.approx(tested, rel=0.15)
        searched |= fold_ids >= 0


def test_a_sweep_from_before_folders_were_groups_resumes_on_its_own_split(jobs, workspace):
    run(path=write_patients("old", range(3)), subfolders="pooled")
    before = workspace.folder("tiny").split()["fold_ids"]
    with closing(sqlite3.connect(workspace.folder("tiny").path / "ledger.db")) as ledger, ledger:
        (header,) = ledger.execute("SELECT data FROM events WHERE kind = 'created'").fetchone()
        header = json.loads(header)
        for key in ("layout", "subfolders", "masks"):
            del header["study"]["data"][key]
        header["given"].remove("data.subfolders")
        ledger.execute("UPDATE events SET data = ? WHERE kind = 'created'", [json.dumps(header)])
    jobs.clear()
    assert run(path="old").state == "finished" and not jobs
    assert np.array_equal(workspace.folder("tiny").split()["fold_ids"], before)


def write_smooth_photos(root, name, size, **options):
    """Forty photos whose labels mean nothing. Each call writes the same ones."""
    random = np.random.default_rng(0)
    for number in range(40):
        photo = Image.fromarray(random.integers(0, 256, (6, 6, 3), np.uint8))
        file = Path(root, "ab"[number % 2], name.format(number))
        file.parent.mkdir(parents=True, exist_ok=True)
        photo.resize((24, 24), Image.Resampling.BICUBIC).resize((size, size)).save(file, **options)
    return root


def test_resized_copies_share_a_fold_and_evaluate_leaves_them_out(jobs, workspace):
    write_smooth_photos("photos", "{}.png", 24)
    run(path=write_smooth_photos("photos", "{}.small.jpg", 20, quality=90))
    split = workspace.folder("tiny").split()
    photos = [id.partition(".")[0] for id in split["ids"].tolist()]
    assert len(set(zip(photos, split["fold_ids"].tolist(), strict=True))) == 40

    inline.publish(workspace)
    result = api.evaluate("tiny", write_smooth_photos("mailed", "{}.jpg", 32, quality=80))
    assert (result.images, result.left_out) == (8, 32)


def test_recrops_that_frozen_features_reveal_leave_the_test_score(
    jobs, workspace, cli, monkeypatch
):
    def first_three(development, test):
        assert (len(development), len(test)) == (48, 12)
        return np.arange(len(test)) < 3

    monkeypatch.setattr("trainables.features.learner.find_recrops", first_three)
    frozen = {"name": "features", "backbone": invent_weights("timm/test_resnet"), "input_size": 32}
    variants = {"frozen": {"model": frozen}, "trained": ONE_MLP}
    done = cli("run", write_study(data={"path": write_photos("photos")}, variants=variants))
    assert "3 test image(s) are other crops of training images" in done.stderr
    assert [sweep.best.test_images for sweep in api.show("tiny")] == [9, 12]
    inline.publish(workspace)
    cli("report")
    assert "9 test images" in Path("report/report.md").read_text()


def test_naming_the_datas_new_place_keeps_its_groups(jobs, workspace):
    write_patients("moved", range(3))
    data = {"path": "gone", "subfolders": "pooled", "group_pattern": r"/(Mustermann\d+)/"}
    api.run(write_study(data=data, **ONE_MLP), overrides={"data.path": "moved"})
    assert all(len(fold_ids) == 1 for fold_ids in fold_ids_by_patient(workspace).values())


def test_from_knows_the_searched_photos_in_a_resized_copy_of_their_folder(jobs, workspace):
    run(path=write_smooth_photos("photos", "{}.png", 24))
    write_smooth_photos("small", "{}.png", 20)
    Path("next.yaml").write_text("from: tiny\ndata: {path: small, folds: 3, seed: 5}")
    api.run("next.yaml")
    before, after = (workspace.folder(name).split()["fold_ids"] for name in ("tiny", "next"))
    assert np.array_equal(before == TEST, after == TEST)


def test_evaluate_asks_about_a_column_that_could_hold_the_groups(jobs, workspace, cli):
    run(path=write_patients("old", range(3)))
    inline.publish(workspace)
    rows = []
    for file in sorted(Path(write_patients("new", [9])).glob("*/*/*.png")):
        rows.append(f"{file.rename(f'{len(rows)}.png')},{file.parts[1]},{file.parts[2]}")
    Path("new.csv").write_text("\n".join(["path,label,case", *rows]))
    assert "Call the one that does 'group'" in cli("evaluate", "tiny", "new.csv", status=2).stderr
    Path("new.csv").write_text("\n".join(["path,label,group", *rows]))
    assert api.evaluate("tiny", "new.csv").left_out == 24
