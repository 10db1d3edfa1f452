"""Predicting, evaluating and exporting, for each kind of winner."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image

from orchestrator import api
from orchestrator.state.workspace import Workspace
from orchestrator.tracking.location import Location
from orchestrator.tracking.reader import find_winner
from tests import inline
from tests.studies import invent_weights, write_model, write_photos, write_study

KINDS = ("network", "own", "svm", "knn", "several")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("winners")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("SWEEP_HOME", str(folder / "sweeps"))
        inline.install(patch)
        write_photos("photos", 300, ("ant", "bee", "cat"))
        files = sorted(Path("photos").glob("*/*"))
        rows = [f"{f},{f.parent.name.replace('cat', 'ant;bee')}\n" for f in files]
        rows = [f"patient {at // 4},{row}" for at, row in enumerate(rows)]
        Path("list.csv").write_text("group,path,labels\n" + "".join(rows))
        Path("shape.py").write_text("ONE = 1")
        frozen = {"name": "features", "backbone": invent_weights("timm/test_resnet")}
        frozen["input_size"] = 32
        variants = {
            "network": {"train": {"tta": True, "flip": True}},
            "own": {"model": {"name": write_model(top="import shape")}},
            "svm": {"model": frozen},
            "knn": {"model": frozen | {"classifier": "knn"}, "data": {"path": "list.csv"}},
            "several": {"data": {"path": "list.csv"}},
        }
        study = write_study(data={"path": "photos"}, train={"lr": 0.01}, variants=variants)
        assert api.run(study).succeeded
        inline.publish(Workspace.default())
        for name in ("net.py", "shape.py"):
            Path(name).unlink()  # the winner carries its code
        yield folder


@pytest.fixture(autouse=True)
def _at_home(home, monkeypatch):
    monkeypatch.chdir(home)


def held_out(kind):
    """The test images' files, and the probabilities that the sweep logged for them."""
    evidence = find_winner(Location.of(Workspace.default()), f"tiny/{kind}").evidence
    files = [
        Path("photos", name.removeprefix("photos/")) for name in evidence.ids[evidence.test_rows]
    ]
    return files, evidence.test_probabilities


def pixels_of(files):
    return np.stack([np.asarray(Image.open(file)) for file in files])


@pytest.mark.parametrize("kind", KINDS)
def test_predict_and_pyfunc_repeat_the_test_evaluation(cli, kind):
    from mlflow import pyfunc

    files, logged = held_out(kind)
    predictions = json.loads(cli("predict", f"tiny/{kind}", *files, "--json").stdout)
    assert [each["image"] for each in predictions] == list(map(str, files))
    classes = np.array(["ant", "bee", "cat"][: logged.shape[1]])
    if len(classes) == 2:
        labels, sure = (
            [classes[row > 0.5].tolist() for row in logged],
            abs(logged - 0.5).min(1) + 0.5,
        )
    else:
        labels, sure = classes[logged.argmax(1)].tolist(), logged.max(1)
    assert [each["label"] for each in predictions] == labels
    assert [each["confidence"] for each in predictions] == pytest.approx(sure, abs=1e-3)

    model = pyfunc.load_model(api.show(f"tiny/{kind}")[0].best.model_uri)
    assert model.metadata.metadata["classes"] == classes.tolist()
    assert np.allclose(model.predict(pixels_of(files)), logged, atol=1e-3)


def test_predict_takes_folders_and_any_size(cli, tmp_path):
    Image.open("photos/bee/0-1.png").resize((120, 84)).convert("RGBA").save(tmp_path / "large.png")
    assert "large.png\tbee\t" in cli("predict", "tiny/own", tmp_path).stdout
    (tmp_path / "broken.jpg").touch()
    assert "broken.jpg: not an image" in cli("predict", "tiny/own", tmp_path, status=2).stderr
    assert "gone.png: no such file" in cli("predict", "tiny/own", "gone.png", status=2).stderr


@pytest.mark.parametrize(("kind", "path"), [("network", "photos"), ("several", "list.csv")])
def test_evaluate_leaves_out_what_was_trained_on(cli, kind, path):
    result = json.loads(cli("evaluate", f"tiny/{kind}", path, "--json").stdout)
    assert (result["images"], result["left_out"], result["from_test_set"]) == (60, 240, 60)
    assert result["scores"] == pytest.approx(api.show(f"tiny/{kind}")[0].best.test, abs=1e-3)


def test_evaluate_leaves_out_new_images_of_a_patient_that_was_trained_on(tmp_path):
    write_photos(tmp_path, 4, seed=7)
    old = [f"{file.resolve()},{file.parent.name},known" for file in Path("photos").glob("ant/*")]
    new = [f"{f},{f.parent.name},{'known' * (at > 0)}" for at, f in enumerate(tmp_path.glob("*/*"))]
    (tmp_path / "new.csv").write_text("\n".join(["path,label,patient", *old, *new]))
    result = api.evaluate("tiny/own", tmp_path / "new.csv")
    assert (result.images, result.from_test_set) == (1, 0)


def test_a_winner_reads_new_files_at_its_own_bit_depth(jobs):
    for number in range(40):
        file = Path("scans", str(number % 2), f"{number}.png")
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.new("I;16", (8, 8), 400 + 3000 * (number % 2) + 16 * number).save(file)
    model = {"name": "mlp"}
    api.run(write_study(data={"path": "scans"}, model=model, train={"lr": 0.01, "epochs": 9}))
    inline.publish(Workspace.default())
    predictions = api.load_winner("tiny").predict("scans/0/0.png", "scans/1/1.png")
    assert [each.label for each in predictions] == ["0", "1"]


def test_evaluate_matches_classes_by_name(cli, tmp_path):
    write_photos(tmp_path, 30, ("ant", "bee", "cat"), seed=5)
    shutil.rmtree(tmp_path / "ant")
    assert api.evaluate("tiny/own", tmp_path).scores["accuracy"] > 0.9
    (tmp_path / "bee").rename(tmp_path / "wasp")
    assert "wasp" in cli("evaluate", "tiny/own", tmp_path, status=2).stderr


@pytest.mark.parametrize("kind", ["network", "svm", "knn"])
def test_onnx_gives_the_logged_probabilities(cli, tmp_path, kind):
    cli("export", f"tiny/{kind}", "--out", tmp_path / "a.onnx")
    session, (files, logged) = onnxruntime.InferenceSession(tmp_path / "a.onnx"), held_out(kind)
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"])[0] == "ant"
    for count in (1, 60):
        (chances,) = session.run(None, {"images": pixels_of(files[:count])})
        assert np.allclose(chances, logged[:count], atol=1e-3)


def test_the_int8_file_carries_the_threshold_that_was_measured(tmp_path):
    result = api.export("tiny/network", tmp_path / "a.onnx", int8=True, max_leakage=0.1)
    before, after = result.files
    assert after.bytes == (tmp_path / "a.onnx").stat().st_size
    assert after.accuracy > before.accuracy - 0.1
    session, (files, _) = onnxruntime.InferenceSession(tmp_path / "a.onnx"), held_out("network")
    chances, accepted = session.run(None, {"images": pixels_of(files)})
    wrong = np.array(["ant", "bee", "cat"])[chances.argmax(1)] != [f.parent.name for f in files]
    assert (accepted.mean(), wrong[accepted].mean()) == (after.coverage, after.leakage)
    assert float(session.get_modelmeta().custom_metadata_map["threshold"]) == result.threshold


def test_a_leakage_that_cannot_be_certified_writes_nothing(cli, tmp_path):
    words = ("export", "tiny/network", "--out", tmp_path / "a.onnx", "--max-leakage", 0.001)
    assert "too few" in cli(*words, status=1).stderr
    assert not (tmp_path / "a.onnx").exists()


def test_the_saved_study_retrains_the_winner():
    sweep = find_winner(Location.of(Workspace.default()), "tiny/network")
    Path("again.yaml").write_text(sweep.winning_study)
    assert api.run("again.yaml").sweeps[0].best.test == sweep.summary.best.test


def test_evidence_numbers_the_groups_without_naming_them():
    def sizes(kind):
        groups = find_winner(Location.of(Workspace.default()), f"tiny/{kind}").evidence.groups
        return set(np.unique(groups, return_counts=True)[1]), groups.dtype.kind

    assert (sizes("several"), sizes("network")) == (({4}, "i"), ({1}, "i"))
