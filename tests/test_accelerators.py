"""The training loop and the self-check on a GPU. These skip without one."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.studies import write_model
from tests.test_training import RECIPES, trial
from trainables.devices.check import check_gpu
from trainables.devices.nvidia import describe_gpu, gpu_ids
from trainables.jobs import Notice, Recorder
from trainables.models.catalogue import parse_options
from trainables.run_job import run_job
from trainables.training.device import pick_device
from trainables.training.loop import NetworkLearner

CUDA = torch.cuda.is_available()
pytestmark = pytest.mark.skipif(not (CUDA or torch.backends.mps.is_available()), reason="no GPU")
needs_cuda = pytest.mark.skipif(not CUDA, reason="no CUDA GPU")


@pytest.fixture(autouse=True)
def _on_the_gpu(monkeypatch):
    monkeypatch.delenv("SWEEP_CUDA_GRAPHS", raising=False)
    pick_device.cache_clear()


@pytest.fixture(params=[None, torch.float16] if CUDA else [None], ids=str)
def precision(request, monkeypatch):
    """fp16 is what a T4 or a V100 trains in."""
    device = replace(pick_device(), precision=request.param or pick_device().precision)
    monkeypatch.setattr("trainables.learner.pick_device", lambda: device)


def train(job, graphs):
    learner = NetworkLearner(job, Recorder(graphs))
    outcome = learner.fit()
    assert not graphs or learner.run_step.graph is not None, notices(learner.link)
    return outcome, [epoch.metrics["train_loss"] for epoch in learner.link.epochs]


def notices(link):
    return " ".join(message.text for message in link.messages if isinstance(message, Notice))


@pytest.mark.parametrize("graphs", [False, True] if CUDA else [False])
@pytest.mark.parametrize("recipe", RECIPES[:-1], ids=str)
def test_every_recipe_learns_across_a_pause(recipe, graphs, precision):
    job = trial(900, epochs=8, **recipe | {"flip": False, "crop": 0})
    paused, _ = train(replace(job, epochs=3), graphs)
    outcome, _ = train(replace(job, checkpoint=paused.checkpoint), graphs)
    assert outcome.score > 0.7 and not outcome.device.startswith("CPU")


@needs_cuda
@pytest.mark.parametrize("recipe", RECIPES, ids=str)
def test_graphs_and_pauses_change_no_loss(recipe, precision):
    job = trial(300, **recipe)
    eager, graphed = train(job, graphs=False)[1], train(job, graphs=True)[1]
    paused, before = train(replace(job, epochs=1), graphs=True)
    after = train(replace(job, checkpoint=paused.checkpoint), graphs=True)[1]
    assert eager == graphed == before + after


@pytest.mark.parametrize("name", ["improvednet", "encoder-decoder", "alexnet", "efficientnet-b0"])
def test_every_kind_of_model_trains_and_is_captured(name):
    model = parse_options({"name": name})
    model = model.model_copy(update={"pretrained": False}) if model.origin != "scratch" else model
    losses = train(replace(trial(epochs=1), model=model), graphs=CUDA)[1]
    assert np.isfinite(losses).all()


@needs_cuda
@pytest.mark.parametrize("wait", [lambda logits: logits.sum().item(), torch.cuda.synchronize])
def test_a_failed_capture_is_reported_and_training_goes_on(wait):
    def hook(module, inputs, logits):
        wait(logits.device if wait is torch.cuda.synchronize else logits)

    learner = NetworkLearner(trial(900), Recorder(graphs=True))
    learner.model.register_forward_hook(hook)
    assert learner.fit().score > 0.7
    assert learner.run_step.graph is None
    assert "its capture failed" in notices(learner.link)
    assert train(trial(900), graphs=True)[0].score > 0.7


@needs_cuda
@pytest.mark.parametrize("insist", [False, True])
def test_a_users_model_is_captured_only_on_request(workspace, monkeypatch, insist):
    if insist:
        monkeypatch.setenv("SWEEP_CUDA_GRAPHS", "1")
    model = parse_options({"name": write_model()})
    link = Recorder(graphs=True)
    learner = NetworkLearner(replace(trial(), model=model, assets=model.fetch_assets()), link)
    learner.fit()
    assert (getattr(learner.run_step, "graph", None) is not None) == insist
    assert ("SWEEP_CUDA_GRAPHS=1" in notices(link)) != insist


@needs_cuda
def test_running_out_of_memory_is_recognised(workspace):
    model = parse_options({"name": write_model("images.new_empty(2**40)")})
    job = replace(trial(), model=model, assets=model.fetch_assets())
    assert run_job(job, Recorder(), 1).kind == "out of memory"


@needs_cuda
def test_the_self_check_proves_graphs_and_is_remembered():
    gpu, said = replace(describe_gpu(gpu_ids()[0]), in_use=False), []
    check = check_gpu(gpu, said.append)
    assert check.graph_fault is None
    assert check_gpu(gpu, said.append) == check and len(said) == 1
