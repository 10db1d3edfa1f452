"""Training on the cached outputs of frozen layers."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.studies import invent_weights
from tests.test_training import trial
from trainables.chunks import CachedOutputs
from trainables.data.dataset import Shape
from trainables.jobs import Activity, Recorder
from trainables.models.catalogue import parse_options
from trainables.models.classifier import build_classifier
from trainables.training.activations import split_at_frozen
from trainables.training.device import pick_device
from trainables.training.layers import freeze
from trainables.training.loop import NetworkLearner


@pytest.fixture
def fine_tuning(monkeypatch):
    device = replace(pick_device(), precision=torch.float32)
    monkeypatch.setattr("trainables.learner.pick_device", lambda: device)

    def job(name="timm/test_resnet", **recipe):
        model = parse_options({"name": invent_weights(name), "input_size": 32})
        base = trial(64, **{"epochs": 2, "optimizer": "sgd", "freeze": 0.7, "crop": 0} | recipe)
        return replace(base, model=model, assets=model.fetch_assets())

    return job


@pytest.mark.parametrize(
    "name",
    ["timm/test_vit", "timm/test_convnext", "timm/test_efficientnet", "resnet18", "squeezenet"],
)
def test_the_halves_make_the_network_and_only_the_top_trains(name):
    options = parse_options({"name": name, "input_size": 64})
    network = build_classifier(options, Shape(3, 5, (64, 64)), {}).network.eval()
    freeze(network, 0.83)
    bottom, top = split_at_frozen(network)
    images = torch.randn(3, 3, 64, 64)
    assert top(bottom(images)).equal(network(images))
    assert not any(each.requires_grad for each in bottom.parameters())
    assert len(list(bottom.parameters())) > len(list(top.parameters()))


@pytest.mark.parametrize("name", ["timm/test_resnet", "timm/test_vit"])
def test_training_on_activations_gives_the_same_model(fine_tuning, monkeypatch, name):
    cached = NetworkLearner(fine_tuning(name), Recorder())
    monkeypatch.setattr("trainables.training.loop.shared_activations", lambda *given: None)
    plain = NetworkLearner(fine_tuning(name), Recorder())
    assert cached.activations and not plain.activations
    assert np.allclose(cached.fit().logits, plain.fit().logits, atol=1e-4)
    test = np.arange(1500, 1540)
    assert np.allclose(cached.logits(test), plain.logits(test), atol=1e-4)


def test_folds_and_candidates_share_the_activations(fine_tuning, monkeypatch, tmp_path):
    monkeypatch.setenv("SWEEP_CACHE", str(tmp_path))
    computed, write = [], CachedOutputs._write

    def counting(self, rows, *rest):
        computed.extend(rows)
        write(self, rows, *rest)

    monkeypatch.setattr(CachedOutputs, "_write", counting)
    first, link = fine_tuning(), Recorder()
    NetworkLearner(first, link).fit()
    other = replace(fine_tuning(lr=0.1), fold=1, train=first.validation, validation=first.train)
    NetworkLearner(other, Recorder()).fit()
    assert sorted(computed) == [*first.train, *first.validation]
    shares = [each.done for each in link.messages if isinstance(each, Activity)]
    assert shares == sorted(shares) and (shares[0], shares[-1]) == (0, 1)


@pytest.mark.parametrize("recipe", [{"crop": None}, {"flip": True}, {"mixup": 0.2}, {"freeze": 0}])
def test_nothing_is_cached_if_the_frozen_layers_see_other_pixels(fine_tuning, recipe):
    assert NetworkLearner(fine_tuning(**recipe), Recorder()).activations is None
