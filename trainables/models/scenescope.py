"""SceneScope's two networks for MiniPlaces."""

from torch import Tensor, nn

from trainables.data.dataset import Shape
from trainables.models.catalogue import ImprovedNetOptions, LeNetOptions
from trainables.models.classifier import Assets, with_head


def lenet5(options: LeNetOptions, shape: Shape, assets: Assets) -> nn.Module:
    layers: list[nn.Module] = []
    for channels, filters in ((shape.channels, 6), (6, 16)):
        layers += [nn.Conv2d(channels, filters, 5), nn.MaxPool2d(2), nn.ReLU()]

    def head(inputs: int) -> list[nn.Module]:
        hidden = [nn.Linear(inputs, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU()]
        return [*hidden, nn.Linear(128, shape.classes)]

    return with_head(layers, shape, head)


def _normed(channels: int, filters: int, kernel: int, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(channels, filters, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(filters))


class BasicBlock(nn.Module):
    def __init__(self, channels: int, filters: int, stride: int) -> None:
        super().__init__()
        first, second = _normed(channels, filters, 3, stride), _normed(filters, filters, 3)
        self.body = nn.Sequential(first, nn.ReLU(inplace=True), second)
        same = channels == filters and stride == 1
        self.shortcut = nn.Identity() if same else _normed(channels, filters, 1, stride)

    def forward(self, images: Tensor) -> Tensor:
        return (self.body(images) + self.shortcut(images)).relu_()


def improvednet(options: ImprovedNetOptions, shape: Shape, assets: Assets) -> nn.Module:
    channels = options.filters
    layers: list[nn.Module] = [_normed(shape.channels, channels, 3), nn.ReLU(inplace=True)]
    for stage, stride in enumerate((1, 2, 2)):
        filters = options.filters * 2**stage
        layers += [BasicBlock(channels, filters, stride), BasicBlock(filters, filters, 1)]
        channels = filters
    layers += [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(options.dropout)]
    return nn.Sequential(*layers, nn.Linear(channels, shape.classes))
