"""timm's and torchvision's architectures, from random or ImageNet weights."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from trainables.data.dataset import Shape
from trainables.models.catalogue import ReferenceOptions
from trainables.models.classifier import Assets, Preprocessing
from trainables.models.input_size import InputSize, wanted_size
from trainables.models.weights import FILE, SOURCES, TIMM, source_of
from trainables.models.zero_init import zero_init
from trainables.training.layers import output_parameters

_IMAGENET_SIZE = (224, 224)
_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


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
    with zero_init() if "weights" in assets else nullcontext():
        network = create(source, shape, options.input_size, options.pretrained, shape.classes)
    if "weights" in assets:
        load_weights(network, assets["weights"], with_head=False)
    if options.pretrained:  # start the logits near zero, to protect the pretrained weights
        for parameter in output_parameters(network).values():
            nn.init.normal_(parameter, std=1e-3)
    return network


def create(
    source: str, shape: Shape, asked: InputSize, pretrained: bool, classes: int | None = None
) -> nn.Module:
    """Build a network and set its `preprocessing`. Without `classes` it keeps its original head."""
    if source.startswith(TIMM):
        return _from_timm(source, shape, asked, pretrained, classes)
    from torchvision import models

    # GoogLeNet's weights expect its own rescaling; its auxiliary heads are left out.
    extras = {"aux_logits": False, "transform_input": pretrained, "init_weights": True}
    extras = extras if source == "googlenet" else {}
    network = models.get_model(source, num_classes=classes or 1000, **extras)
    if source == "alexnet":
        network.avgpool = AveragePool(*network.avgpool.output_size)
    size = wanted_size(asked, shape.size, _IMAGENET_SIZE, pretrained, fixed=False)
    network.preprocessing = Preprocessing(size, _IMAGENET_MEAN, _IMAGENET_STD, "bilinear")
    return network


def _from_timm(
    source: str, shape: Shape, asked: InputSize, pretrained: bool, classes: int | None
) -> nn.Module:
    import timm

    from trainables.models.timm_sizes import config_of, working_size

    name = source.removeprefix(TIMM)
    config = config_of(name)
    size = wanted_size(
        asked, shape.size, config.input_size[1:], pretrained, config.fixed_input_size
    )
    rebuilt = False
    if source not in SOURCES.values():  # the built-in models take any size
        size, rebuilt = working_size(name, size, asked, pretrained)
    network: Any = timm.create_model(name, num_classes=classes, img_size=size if rebuilt else None)
    mode = "bicubic" if config.interpolation == "bicubic" else "bilinear"
    network.preprocessing = Preprocessing(size, config.mean, config.std, mode)
    network.resampled_from = name if rebuilt else None
    return network


def load_weights(network: Any, folder: Path, with_head: bool) -> None:
    """Load cached weights into a network from `create`. Without the head, its last layer stays."""
    if name := getattr(network, "resampled_from", None):
        from trainables.models.timm_sizes import resampled

        weights = resampled(name, network.preprocessing.size, file=str(folder / FILE)).state_dict()
    else:
        weights = load_file(folder / FILE)
    network.load_state_dict(weights | ({} if with_head else output_parameters(network)))
