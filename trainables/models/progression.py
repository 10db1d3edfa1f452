"""The models of `architecture-ladder`: six steps from a perceptron, each changing one thing.

Batch norm, the widths and the 7×1 then 1×7 split are this project's choices.
"""

import math

from torch import Tensor, nn

from trainables.data.dataset import Shape
from trainables.models.catalogue import ConvolutionalStepOptions, MlpOptions
from trainables.models.classifier import Assets, with_head

_SQUARE, _SEPARATED = [(7, 7)], [(7, 1), (1, 7)]


class Shortcut(nn.Sequential):
    def forward(self, images: Tensor) -> Tensor:
        return images + super().forward(images)


def mlp(options: MlpOptions, shape: Shape, assets: Assets) -> nn.Module:
    hidden = nn.Linear(shape.channels * math.prod(shape.size), options.hidden)
    return nn.Sequential(nn.Flatten(), hidden, nn.ReLU(), nn.Linear(options.hidden, shape.classes))


def convolutional(options: ConvolutionalStepOptions, shape: Shape, assets: Assets) -> nn.Module:
    filters = options.filters
    layers = [
        nn.Conv2d(shape.channels, filters, 1),
        *(_block(options.name, filters) for _ in range(3)),
    ]
    if options.name == "cnn":
        pool = nn.MaxPool2d(4, ceil_mode=True)
        return with_head([*layers, pool], shape, lambda inputs: [nn.Linear(inputs, shape.classes)])
    output = nn.Conv2d(filters, shape.classes, 1)
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), output, nn.Flatten())


def _block(step: str, filters: int) -> nn.Module:
    if step in ("cnn", "variadic"):
        return nn.Sequential(*_convolutions(filters, filters, _SQUARE))
    if step != "encoder-decoder":
        kernels = _SQUARE if step == "residual" else _SEPARATED
        return Shortcut(*_convolutions(filters, filters, kernels))
    narrow = max(filters // 2, 1)
    return Shortcut(
        *_convolutions(filters, narrow, [(1, 1)]),
        *_convolutions(narrow, narrow, _SEPARATED),
        *_convolutions(narrow, filters, [(1, 1)]),
    )


def _convolutions(channels: int, filters: int, kernels: list[tuple[int, int]]) -> list[nn.Module]:
    layers = [
        nn.Conv2d(filters if at else channels, filters, kernel, padding="same", bias=False)
        for at, kernel in enumerate(kernels)
    ]
    return [*layers, nn.BatchNorm2d(filters), nn.ReLU(inplace=True)]
