"""The training loop on a GPU. These skip without one."""

from dataclasses import replace

import pytest
import torch

from tests.test_training import RECIPES, run, trial
from trainables.jobs import Recorder
from trainables.training.device import pick_device
from trainables.training.loop import NetworkLearner

CUDA = torch.cuda.is_available()
pytestmark = pytest.mark.skipif(not (CUDA or torch.backends.mps.is_available()), reason="no GPU")


@pytest.fixture(autouse=True)
def _on_the_gpu():
    pick_device.cache_clear()


@pytest.mark.parametrize("graphs", ["0", "1"])
@pytest.mark.parametrize("recipe", RECIPES[:-1], ids=str)
def test_every_recipe_learns_across_a_pause(monkeypatch, recipe, graphs):
    monkeypatch.setenv("SWEEP_CUDA_GRAPHS", graphs)
    job = trial(900, epochs=8, **recipe | {"flip": False, "crop": 0})
    paused, _ = run(replace(job, epochs=3))
    learner = NetworkLearner(replace(job, checkpoint=paused.checkpoint), Recorder())
    outcome = learner.fit()
    assert learner.run_step is learner.step or learner.run_step.graph is not None
    assert outcome.score > 0.7 and not outcome.device.startswith("CPU")


@pytest.mark.skipif(not CUDA, reason="no CUDA GPU")
def test_a_model_that_cannot_be_captured_trains_eagerly(monkeypatch):
    monkeypatch.setenv("SWEEP_CUDA_GRAPHS", "1")
    learner = NetworkLearner(trial(900), Recorder())

    def read_on_the_host(module, inputs, output):
        output.sum().item()

    learner.model.register_forward_hook(read_on_the_host)
    assert learner.fit().score > 0.7
    assert getattr(learner.run_step, "graph", None) is None
