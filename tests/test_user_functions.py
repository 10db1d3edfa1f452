"""A user's own loss and augmentation, from the study file to the saved winner."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from orchestrator import api
from orchestrator.cli.packing import REQUEST_FILE, pack
from orchestrator.study.files import dump_yaml, read_study
from orchestrator.study.functions import store_functions
from tests.studies import write_model, write_study
from tests.test_training import CPU, _on_the_cpu, run, trial  # noqa: F401
from trainables import cache
from trainables.jobs import Recorder, TrainJob
from trainables.models.catalogue import parse_options
from trainables.training.graphs import Graphed, maybe_graphed
from trainables.training.objective import Objective
from trainables.training.recipe import FUNCTION_ARGUMENTS, Recipe
from trainables.training.user_functions import user_functions
from trainables.user_code import store_function

OWN = """
import random, numpy, torch
from torch.nn import functional

def entropy(logits, targets):
    return functional.cross_entropy(logits, targets, reduction="none")

def binary(logits, targets):
    return functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")

def reduced(logits, targets):
    return entropy(logits, targets).mean()

def noisy(images, amount=0.1):
    return images + amount * random.random() * numpy.random.rand() * torch.randn_like(images)

def unchanged(images):
    assert images.shape == (32, 1, 8, 8) and images.min() == 0 and images.max() == 1
    return images

def cropped(images):
    return images[:, :, 1:]
"""


@pytest.fixture(autouse=True)
def _own_file(workspace):
    Path("own.py").write_text(OWN)


def entries(recipe):
    functions = recipe.functions.items()
    return {key: store_function(key, name, FUNCTION_ARGUMENTS[key]) for key, name in functions}


def own_trial(**recipe):
    job = trial(**recipe)
    return replace(job, assets=entries(job.recipe))


@pytest.mark.parametrize("mixing", [{}, {"mixup": 1}, {"cutmix": 1}], ids=str)
@pytest.mark.parametrize("function", ["entropy", "binary"])
def test_a_loss_is_weighted_smoothed_and_mixed_like_the_built_in_one(function, mixing):
    logits = torch.randn(6, 3)
    labels = torch.tensor([0, 0, 0, 1, 1, 2])
    if function == "binary":
        labels = torch.randint(-1, 2, (6, 3))
    share = torch.rand(6, 1) if "cutmix" in mixing else torch.tensor(0.7)
    usual = Recipe(class_weights="balanced", **mixing)
    recipe = usual.model_copy(update={"loss": f"own.py:{function}"})
    own = user_functions(recipe, {"loss": cache.path(entries(recipe)["loss"])})["loss"]
    torch.testing.assert_close(
        Objective(recipe, labels.numpy(), 3, CPU, own)(logits, labels, share),
        Objective(usual, labels.numpy(), 3, CPU)(logits, labels, share),
    )


def test_an_augmentation_gets_images_from_0_to_1_and_a_pause_changes_none_of_its_draws():
    plain = run(trial())[0].logits
    assert np.allclose(run(own_trial(augment="own.py:unchanged"))[0].logits, plain, atol=0.05)
    job = own_trial(augment="own.py:noisy")
    paused, whole = run(replace(job, epochs=1))[0], run(job)[0].logits
    assert np.array_equal(run(replace(job, checkpoint=paused.checkpoint))[0].logits, whole)
    assert not np.array_equal(whole, plain)


def test_a_result_of_the_wrong_shape_is_explained():
    reason = run(own_trial(loss="own.py:reduced"))[0].reason
    assert re.search(r'train.loss: own.py:reduced .*reduction="none".* \(32,\), not .*\(\)', reason)
    assert "(32, 1, 8, 8), not" in run(own_trial(augment="own.py:cropped"))[0].reason


def test_a_model_and_a_loss_keep_their_own_modules_of_one_name():
    Path("parts.py").write_text("OWNER = 'model'")
    Path("late.py").write_text("")
    check = "import late; assert parts.OWNER == 'model'"
    model = parse_options({"name": write_model(check, "import parts")})
    Path("other").mkdir()
    Path("other/parts.py").write_text("OWNER = 'loss'")
    Path("other/net.py").write_text(f"{OWN}\nimport parts\nassert parts.OWNER == 'loss'")
    job = own_trial(loss="other/net.py:entropy", epochs=1)
    job = replace(job, model=model, assets=job.assets | model.fetch_assets())
    for _ in range(2):
        assert run(job)[0].done


@pytest.mark.parametrize(
    ("train", "says"),
    [
        ({"loss": "onw.py:entropy"}, "train.loss: .* does not exist. Did you mean 'own.py'"),
        ({"loss": {"choices": ["cross_entropy", "own.py:entrpy"]}}, "Did you mean 'entropy'"),
        ({"loss": "own.py:cropped"}, r"called as cropped\(logits, targets\), but takes \(images\)"),
        ({"augment": "own.py:entropy"}, r"train.augment: .* called as entropy\(images\)"),
        ({"augment": "own.py"}, "name the function too"),
        ({"augment": True}, "train.augment: should be a valid string"),
        ({"loss": 3}, "train.loss: should be 'cross_entropy'"),
        ({"loss": "cross_entrpy"}, "Did you mean 'cross_entropy'"),
        ({"loss": {"choices": ["own.py:entropy", "a/own.py:entropy"]}}, "the same name"),
        ({"resized_crop": True}, "train.resized_crop: should be a valid number"),
    ],
)
def test_mistakes_are_refused_before_any_training(cli, jobs, train, says):
    said = cli("run", write_study(train=train), status=2).stderr
    assert re.search(says, " ".join(said.split())) and not jobs


def test_searched_functions_move_resume_are_inherited_and_are_not_needed_to_predict(cli, jobs):
    Path("first").mkdir()
    Path("first/own.py").write_text(Path(write_model(top=OWN).partition(":")[0]).read_text())
    train = {
        "loss": {"choices": ["own.py:entropy"]},
        "augment": {"choices": ["own.py:noisy", None]},
        "ema_decay": 0.9,
    }
    write_study("tiny", Path("first"), model={"name": "own.py:build"}, train=train)
    api.run("first/tiny.yaml", candidates=2)
    shutil.move("first", "second")
    (sweep,) = api.run("second/tiny.yaml", candidates=4).sweeps
    assert [each.params["train.loss"] for each in sweep.candidates] == ["own.py:entropy"] * 4
    assert not [each.reason for each in sweep.candidates if each.reason]

    file = Path("second/own.py")
    file.write_text(file.read_text().replace("amount=0.1", "amount=0.2"))
    said = cli("run", "second/tiny.yaml", status=2).stderr
    assert "train.augment: its code has changed" in said

    shutil.rmtree("second")
    assert api.load_winner("tiny").probabilities(np.zeros((2, 8, 8, 1), np.uint8)).shape == (2, 10)
    parent = [job for job in jobs if isinstance(job, TrainJob)][-1]
    child = {"from": "tiny", "data": {"name": "digits", "limit": 200, "folds": 1}}
    Path("child.yaml").write_text(dump_yaml(child))
    jobs.clear()
    assert api.run("child.yaml").sweeps[0].state == "finished"
    assert {job.assets["loss"] for job in jobs if isinstance(job, TrainJob)} == {
        parent.assets["loss"]
    }


def test_submit_packs_the_functions_of_studies_and_of_overrides(workspace, monkeypatch):
    Path("packed").mkdir()
    study = write_study(train={"loss": {"choices": ["cross_entropy", "own.py:entropy"]}})
    pack(Path("packed"), [study], {"overrides": {"train.augment": "own.py:noisy"}})
    entry = store_function("loss", "own.py:entropy", FUNCTION_ARGUMENTS["loss"])
    Path("own.py").unlink()
    monkeypatch.chdir("packed")
    order = json.loads(Path(REQUEST_FILE).read_text())
    (sweep,) = api.make_request(*order.pop("studies"), **order).sweeps(workspace)
    stored = store_functions(sweep.study.functions)
    assert stored == {"loss": {"own.py:entropy": entry}, "augment": {"own.py:noisy": entry}}
    assert Path(sweep.study.document({})["train"]["augment"].rpartition(":")[0]).is_file()


@pytest.mark.parametrize("insist", [False, True])
def test_a_step_with_a_users_function_is_captured_only_on_request(monkeypatch, insist):
    monkeypatch.setenv("SWEEP_CUDA_GRAPHS", "1" if insist else "")
    job, link = trial(augment="own.py:noisy"), Recorder(graphs=True)
    step = SimpleNamespace(recipe=job.recipe, device=SimpleNamespace(cuda=True))
    assert isinstance(maybe_graphed(step, job.model, True, link), Graphed) == insist
    assert any("`train.augment`" in notice.text for notice in link.messages) != insist


def test_the_manuals_example_trains(jobs):
    page = (Path(__file__).parents[1] / "docs" / "recipes.md").read_text()
    Path("extras.py").write_text(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[-1])
    Path("example.yaml").write_text(re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)[-1])
    train = read_study(Path("example.yaml"))["train"]
    fixed = {key: value["choices"][-1] for key, value in train.items()}
    assert run(own_trial(images=600, **fixed))[0].score > 0.7
