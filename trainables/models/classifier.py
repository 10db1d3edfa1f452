"""A network with its preprocessing inside: raw pixels in, logits out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from pkgutil import resolve_name

import torch
from torch import Tensor, nn
from torch.nn import functional

from trainables.data.dataset import Shape
from trainables.models.options import ModelOptions, Views

Assets = Mapping[str, Path]  # folders by role, as ModelOptions.fetch_assets names them


@dataclass(frozen=True)
class Preprocessing:
    """What a network asks of its input. A builder sets it as the network's `preprocessing`."""

    size: tuple[int, int] | None = None  # images are resized to this, a batch at a time
    mean: tuple[float, ...] | None = None  # of pixels in [0, 1]; None leaves it to the recipe
    std: tuple[float, ...] | None = None
    interpolation: str = "bicubic"
    channels_last: bool = True  # faster, but breaks models that flatten with `Tensor.view`


class Classifier(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, network: nn.Module, channels: int, views: Views = "plain") -> None:
        super().__init__()
        self.network = network
        self.views = views
        self.preprocessing: Preprocessing = getattr(network, "preprocessing", Preprocessing())
        if any(map(_breaks_in_channels_last, network.modules())):
            self.preprocessing = replace(self.preprocessing, channels_last=False)
        mean, std = self.preprocessing.mean, self.preprocessing.std
        self.register_buffer("mean", 255 * torch.tensor(mean or (0.0,) * channels))
        self.register_buffer("std", 255 * torch.tensor(std or (1.0,) * channels))

    def forward(self, pixels: Tensor) -> Tensor:
        """Logits (N, K) of pixels (N, H, W, C) from 0 to 255."""
        images = self.prepare(pixels)
        if self.training or self.views == "plain":
            return self.network(images)
        if self.views == "mirrored":
            return (self.network(images) + self.network(images.flip(3))) / 2
        padded = functional.pad(images, (1, 1, 1, 1), mode="replicate")
        views = (images, padded[:, :, 2:, 2:], padded[:, :, :-2, :-2])
        return torch.stack([self.network(view) for view in views]).mean(0)

    def prepare(self, pixels: Tensor) -> Tensor:
        """The network's input. Broadcasting turns grey into colour where weights expect it."""
        images = ((pixels.float() - self.mean) / self.std).permute(0, 3, 1, 2)  # channels_last
        size, mode = self.preprocessing.size, self.preprocessing.interpolation
        if size is not None and size != tuple(images.shape[2:]):
            shrinks = size[0] < images.shape[2]
            images = functional.interpolate(images, size, mode=mode, antialias=shrinks)
        if not self.preprocessing.channels_last:
            images = images.clone(memory_format=torch.contiguous_format)
        return images


def _breaks_in_channels_last(layer: nn.Module) -> bool:
    """Whether this is a strided 1×1 convolution with under 16 input channels.

    In channels_last on a CPU, torch's backward pass for such a layer writes out of bounds.
    """
    if not isinstance(layer, nn.Conv2d):
        return False
    return layer.kernel_size == (1, 1) and layer.stride != (1, 1) and layer.in_channels < 16


def build_classifier(
    options: ModelOptions, shape: Shape, assets: Assets, views: Views = "plain"
) -> Classifier:
    return Classifier(resolve_name(options.builder)(options, shape, assets), shape.channels, views)


def count_parameters(module: nn.Module) -> int:
    """Without a frozen backbone's unused last layer, which is in `Frozen.unused_parameters`."""
    unused = {p for part in module.modules() for p in getattr(part, "unused_parameters", ())}
    return sum(each.numel() for each in module.parameters() if each not in unused)


def channels_last(model: Classifier) -> Classifier:
    for parameter in model.parameters():
        if parameter.ndim == 4 and model.preprocessing.channels_last:
            parameter.data = parameter.data.to(memory_format=torch.channels_last)
    return model


def with_head(
    body: Sequence[nn.Module], shape: Shape, head: Callable[[int], list[nn.Module]]
) -> nn.Sequential:
    """The body, flattened, then the layers that `head` builds for that number of features."""
    network = nn.Sequential(*body, nn.Flatten())
    try:
        with torch.no_grad():
            inputs = network.eval()(torch.zeros(1, shape.channels, *shape.size)).shape[1]
    except RuntimeError as error:
        size = "×".join(map(str, shape.size))
        raise ValueError(f"images of {size} are too small for this model: {error}") from None
    return network.extend(head(inputs)).train()
