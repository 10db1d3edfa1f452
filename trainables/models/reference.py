"""timm's and torchvision's architectures, from random or ImageNet weights."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from trainables.data.dataset import Shape
from trainables.models.catalogue import ReferenceOptions
from trainables.models.classifier import Assets, Preprocessing
from trainables.models.weights import FILE, TIMM, source_of
from trainables.training.layers import head_parameters

_IMAGENET = Preprocessing((224, 224), (0.485, 0.456, 0.406), (0.229, 0.224, 0.225), "bilinear")
_SMALLEST = 64  # these networks halve an image five times, and AlexNet fails below 63
_LARGE_ENOUGH = 96  # for pretrained filters; smaller images are enlarged to the weights' size


class AveragePool(nn.Module):
    """Adaptive average pooling as two matrix products.

    On Apple's GPU, torch's own refuses any input whose size the output's does not divide.
    """

    def __init__(self, height: int, width: int) -> None:
        super().__init__()
        self.height, self.width = height, width

    def forward(self, maps: Tensor) -> Tensor:
        if maps.shape[2:] == (self.height, self.width):
            return maps
        down = _averaging(maps.shape[2], self.height, maps.device)
        across = _averaging(maps.shape[3], self.width, maps.device)
        return down @ maps @ across.T


def _averaging(inputs: int, outputs: int, device: torch.device) -> Tensor:
    """The (outputs, inputs) matrix in which each output averages the inputs that it overlaps."""
    input_starts = torch.arange(inputs, device=device) * outputs
    output_starts = torch.arange(outputs, device=device)[:, None] * inputs
    overlaps = (input_starts + outputs > output_starts) & (input_starts < output_starts + inputs)
    return overlaps / overlaps.sum(1, keepdim=True)


def reference(options: ReferenceOptions, shape: Shape, assets: Assets) -> nn.Module:
    source = source_of(options.name)
    network = create(source, shape, options.input_size, options.pretrained, shape.classes)
    if "weights" in assets:
        load_weights(network, assets["weights"], with_head=False)
    if options.pretrained:  # start the head near zero, to protect the pretrained weights
        for parameter in head_parameters(network):
            nn.init.normal_(parameter, std=1e-3)
    return network


def create(
    source: str, shape: Shape, side: int | None, pretrained: bool, classes: int | None = None
) -> nn.Module:
    """Build a network and set its `preprocessing`. Without `classes` it keeps its original head."""
    network: Any
    if source.startswith(TIMM):
        import timm

        network = timm.create_model(source.removeprefix(TIMM), num_classes=classes)
        own = network.pretrained_cfg
        mode = "bicubic" if own["interpolation"] == "bicubic" else "bilinear"
        preprocessing = Preprocessing(tuple(own["input_size"][1:]), own["mean"], own["std"], mode)
        fixed = own.get("fixed_input_size", False)
    else:
        from torchvision import models

        # GoogLeNet's weights expect its own rescaling; its auxiliary heads are left out.
        extras = {"aux_logits": False, "transform_input": pretrained, "init_weights": True}
        extras = extras if source == "googlenet" else {}
        network = models.get_model(source, num_classes=classes or 1000, **extras)
        preprocessing, fixed = _IMAGENET, False
        if source == "alexnet":
            network.avgpool = AveragePool(*network.avgpool.output_size)

    if side is not None:
        preprocessing = replace(preprocessing, size=(side, side))
    elif not fixed and not (pretrained and min(shape.size) < _LARGE_ENOUGH):
        preprocessing = replace(
            preprocessing, size=(max(shape.size[0], _SMALLEST), max(shape.size[1], _SMALLEST))
        )
    network.preprocessing = preprocessing
    return network


def load_weights(network: nn.Module, folder: Path, with_head: bool) -> None:
    head = set() if with_head else head_parameters(network)
    own = {name: each for name, each in network.named_parameters() if each in head}
    network.load_state_dict(load_file(folder / FILE) | own)
