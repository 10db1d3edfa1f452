"""Layer-wise learning-rate decay."""

import pytest
import timm
import torch
import torchvision
from timm.optim import param_groups_layer_decay
from torch import nn

from trainables.training.device import Device
from trainables.training.optimizers import Optimizers
from trainables.training.recipe import Recipe


def rates(network, **recipe):
    recipe = Recipe(**{"optimizer": "adamw", "lr": 1, "layer_decay": 0.5} | recipe)
    optimizers = Optimizers(network, recipe, Device(torch.device("cpu"), torch.float32, ""))
    groups = [group for each in optimizers.all for group in each.param_groups]
    found = {weight: group["lr"].item() for group in groups for weight in group["params"]}
    return {name: found[each] for name, each in network.named_parameters() if each in found}


def timms_rates(network):
    groups = param_groups_layer_decay(network, layer_decay=0.5)
    found = {weight: group["lr_scale"] for group in groups for weight in group["params"]}
    return {name: found[each] for name, each in network.named_parameters()}


@pytest.mark.parametrize("name", ["test_vit", "test_resnet", "test_convnext"])
def test_a_timm_model_gets_timms_rates(name):
    network = timm.create_model(name)
    assert rates(network) == timms_rates(network)


def test_torchvisions_resnet_gets_the_rates_of_timms_even_inside_a_wrapper():
    expected, wrapper = timms_rates(timm.create_model("resnet18")), nn.Module()
    wrapper.body = torchvision.models.resnet18()
    assert rates(wrapper.body) == expected
    assert rates(wrapper) == {f"body.{name}": rate for name, rate in expected.items()}


def test_it_combines_with_muon_freezing_and_the_heads_rate():
    body = [nn.Conv2d(4, 4, 3), nn.Conv2d(4, 4, 3), nn.BatchNorm2d(4), nn.Conv2d(4, 4, 3)]
    network = nn.Sequential(*body, nn.Linear(4, 2))
    network[0].requires_grad_(False)
    found = rates(network, optimizer="muon", muon_lr=8, head_lr_scale=3)
    assert [found.get(f"{n}.weight") for n in range(5)] == [None, 2, 0.25, 4, 3]
    assert [found.get(f"{n}.bias") for n in range(5)] == [None, 0.25, 0.25, 0.5, 3]
