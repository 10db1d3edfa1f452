import json
from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from orchestrator import api
from orchestrator.study.files import dump_yaml
from tests import inline
from tests.studies import invent_weights, write_model
from trainables.data.loading import load_dataset
from trainables.data.spec import DataSpec
from trainables.ensemble.weighting import Weighting
from trainables.errors import InputError
from trainables.evidence import Evidence

RANDOM = np.random.default_rng(0)


def weighting(logits, labels, costs=None):
    costs = np.zeros((logits.shape[2], 1)) if costs is None else np.array(costs)[:, None]
    return Weighting(logits, labels, False, costs)


def witnesses(strengths, count=2000):
    """Two classes, and members whose errors are independent."""
    labels = np.arange(count) % 2
    margins = (2 * labels[:, None] - 1) * strengths + RANDOM.normal(size=(count, len(strengths)))
    return np.stack([np.zeros_like(margins), margins], 1), labels


def test_weights_are_those_of_a_logistic_regression_without_the_useless():
    logits, labels = witnesses(np.array([1, 0.6, 0]))
    weights = weighting(logits, labels).weights(np.arange(2000))
    model = LogisticRegression(C=1e9, fit_intercept=False).fit(logits[:, 1, :2], labels)
    assert weights == pytest.approx([*model.coef_[0], 0], rel=0.02)


def test_a_limit_leaves_out_what_gives_least_for_its_cost():
    logits, labels = witnesses(np.array([1, 0.8, 0.7, 2]))
    weights = weighting(logits, labels, [0.4, 0.55, 0.2, 1.1]).weights(np.arange(2000))
    assert (weights > 0).tolist() == [True, False, True, False]


def test_the_validation_score_is_not_flattered_by_the_choice():
    chosen, fair = [], []
    for _ in range(15):
        logits, labels = witnesses(np.zeros(10), 40)  # all of them guess
        fitted = weighting(logits, labels)
        chosen.append(((logits @ fitted.weights(np.arange(40))).argmax(1) == labels).mean())
        fair.append((fitted.cross_fitted(np.arange(40)).argmax(1) == labels).mean())
    assert np.mean(fair) < 0.55 < 0.6 < np.mean(chosen)


def write(**variants):
    frozen = {"name": "features", "input_size": 32, "classifier": "kernel", "layer": "multi"}
    backbones = [invent_weights(f"timm/test_{name}") for name in ("resnet", "vit")]
    variants = {
        "frozen": {
            "model": frozen | {"backbone": {"choices": backbones}},
            "search": {"sampler": "portfolio"},
        },
        "own": {"model": write_model(), "train": {"epochs": 5, "lr": 0.02, "crop": 0}},
        "ensemble": {"model": "ensemble"},
    } | variants
    study = {"data": {"name": "digits", "limit": 500, "folds": 3}, "train": {"batch_size": 32}}
    Path("tiny.yaml").write_text(dump_yaml(study | {"variants": variants}))
    return "tiny.yaml"


@pytest.mark.slow
def test_an_ensemble_is_used_like_any_winner(jobs, workspace, cli):
    ran = json.loads(cli("run", write(), "--json").stdout)
    *singles, ensemble = api.show("tiny/frozen") + api.show("tiny/own") + api.show("tiny/ensemble")
    assert ran["recommended"] == "tiny/ensemble"
    assert ensemble.best.mean > max(each.best.mean for each in singles)
    members = ensemble.study.members
    assert {each.sweep for each in members} == {"tiny/frozen", "tiny/own"}
    assert ensemble.best.parameters == sum(each.parameters for each in members)

    jobs.clear()
    assert "tiny/ensemble is recommended" in cli("run", "tiny.yaml").stdout and not jobs

    Path("net.py").unlink()  # it carries its members' code
    evidence = Evidence.load(workspace.folder("tiny/ensemble").winner(0) / "evidence")
    images = load_dataset(DataSpec(name="digits")).images[evidence.test_rows]
    predicted = api.load_winner("tiny/ensemble").probabilities(images)
    assert np.allclose(predicted, evidence.test_probabilities, atol=1e-3)
    inline.publish(workspace)
    cli("export", "tiny/ensemble", "--out", "both.onnx")
    cli("report")
    assert "A weighted sum of the logits of" in Path("report/report.md").read_text()


def test_a_new_winner_brings_a_new_ensemble(jobs):
    before = api.run(write()).sweeps[-1]
    more = {"model": "mlp", "train": {"epochs": 8, "lr": 0.02, "crop": 0}}
    after = next(s for s in api.run(write(more=more)).sweeps if s.name == "tiny/ensemble")
    assert "tiny/more" in {each.sweep for each in after.study.members}
    assert after.id != before.id and after.best.looks == 2


@pytest.mark.parametrize("limit", [{"max_latency": 0.001}, {"max_parameters": 1000}])
def test_limits_hold_for_the_members_together(jobs, capsys, limit):
    result = api.run(write(ensemble={"model": "ensemble", "search": limit}))
    assert result.succeeded and len(result.sweeps) == 2
    assert "tiny/ensemble is not made: no combination within the limits" in capsys.readouterr().err


def test_the_winning_backbone_is_fine_tuned_and_stays_on_resuming(jobs, workspace):
    tuned = {
        "from": "./frozen",
        "model": "backbone",
        "train": {"epochs": 1, "freeze": 0.8, "crop": 0},
    }
    sweeps = api.run(write(tuned=tuned), name="other", only=["frozen", "tuned"]).sweeps
    assert sweeps[1].study.model["name"] == sweeps[0].best.params["model.backbone"]
    assert sweeps[1].study.model["input_size"] == 32
    assert sweeps[1].data.validation_fingerprint == sweeps[0].data.validation_fingerprint

    workspace.folder("other/frozen").remove()
    changed = {"model": {"name": "features", "backbone": invent_weights("timm/test_convnext")}}
    again = api.run(write(tuned=tuned, frozen=changed), name="other", only=["tuned"]).sweeps
    assert again[0].id == sweeps[1].id
    with pytest.raises(InputError, match="needs a `from` that names frozen features"):
        api.run(write(tuned=tuned | {"from": "./own"}))
