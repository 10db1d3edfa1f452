"""The classic sigmoid CNN for MNIST. Its output sigmoid belongs to the squared-error loss."""

from torch import nn

from trainables.data.dataset import Shape
from trainables.models.catalogue import ClassicOptions
from trainables.models.classifier import Assets, with_head

_KERNELS = (5, 5, 3)


def classic_cnn(options: ClassicOptions, shape: Shape, assets: Assets) -> nn.Module:
    layers: list[nn.Module] = []
    channels = shape.channels
    for depth, kernel in enumerate(_KERNELS[: options.depth]):
        filters = options.filters * 2**depth
        layers += [nn.Conv2d(channels, filters, kernel), nn.Sigmoid(), nn.AvgPool2d(2)]
        channels = filters
    network = with_head(layers, shape, lambda inputs: [nn.Linear(inputs, shape.classes)])
    for layer in network:
        if isinstance(layer, nn.Conv2d | nn.Linear) and layer.bias is not None:
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)
    return network
