"""MetENet (Sahli and Laboudi): blocks of two 3×3 convolutions, and a three-layer head."""

from torch import nn

from trainables.data.dataset import Shape
from trainables.models.catalogue import MetENetOptions
from trainables.models.classifier import Assets

# Each block's dropout relative to the head's: 0.10, 0.20, 0.30, 0.30 at the published 0.35.
_BLOCK_DROPOUT = (2 / 7, 4 / 7, 6 / 7)


def metenet(options: MetENetOptions, shape: Shape, assets: Assets) -> nn.Module:
    layers: list[nn.Module] = []
    channels, (height, width) = shape.channels, shape.size
    for block in range(options.blocks):
        filters = options.filters * 2**block
        layers.append(nn.Conv2d(channels, filters, 3, padding=1))
        if options.norm == "each":
            layers += [nn.BatchNorm2d(filters), nn.ReLU(inplace=True)]
        layers += [nn.Conv2d(filters, filters, 3, padding=1), nn.BatchNorm2d(filters)]
        window = (min(2, height), min(2, width))  # pooling stops at 1×1
        # ReLU commutes with max pooling, and has a quarter of the work after it.
        layers += [nn.MaxPool2d(window), nn.ReLU()]
        if options.block_dropout:
            layers.append(nn.Dropout(options.dropout * _BLOCK_DROPOUT[min(block, 2)]))
        channels, height, width = filters, height // window[0], width // window[1]

    layers.append(nn.Flatten())
    inputs = channels * height * width
    for units in (options.hidden, options.hidden // 8):
        layers += [nn.Linear(inputs, units), nn.ReLU(inplace=True), nn.Dropout(options.dropout)]
        inputs = units
    return nn.Sequential(*layers, nn.Linear(inputs, shape.classes))
