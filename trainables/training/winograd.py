"""3×3 convolutions by Winograd's F(4×4, 3×3), for training in fp32 on a CPU.

It takes a quarter of the multiplications, and torch offers it only through cuDNN. Every step is a
matrix product, so autograd gives the gradients. The transforms are Lavin and Gray's, "Fast
algorithms for convolutional neural networks".
"""

import functools
import math

import torch
from torch import Tensor, nn

from trainables.training.layers import is_plain_3x3

_TILE, _PATCH = 4, 6  # the side of an output tile, and of the input that it sees
_INPUT = (
    (4, 0, -5, 0, 1, 0),
    (0, -4, -4, 1, 1, 0),
    (0, 4, -4, -1, 1, 0),
    (0, -2, -1, 2, 1, 0),
    (0, 2, -1, -2, 1, 0),
    (0, 4, 0, -5, 0, 1),
)
_OUTPUT = ((1, 1, 1, 1, 1, 0), (0, 1, -1, 2, -2, 0), (0, 1, 1, 4, 4, 0), (0, 1, -1, 8, -8, 1))
_KERNEL = torch.tensor([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]])
_KERNEL_2D = torch.kron(_KERNEL, _KERNEL) / 24**2
_LEAST_CHANNELS = 64


class WinogradConv2d(nn.Conv2d):
    """Outside training it is a plain convolution, so scores are those of the saved model."""

    def forward(self, input: Tensor) -> Tensor:
        exact = input.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        if self.training and exact and self._is_faster(input):
            return convolve(input, self.weight, self.bias)
        return super().forward(input)

    def _is_faster(self, images: Tensor) -> bool:
        """Whether the transforms cost less than they save. The limits are measured."""
        if images.ndim != 4 or not images.is_contiguous(memory_format=torch.channels_last):
            return False
        count, _, height, width = images.shape
        tiles = math.ceil(height / _TILE) * math.ceil(width / _TILE)
        deep = min(self.in_channels, self.out_channels) >= 4 * max(height, width)
        return deep and height * width >= tiles * _TILE**2 / 2 and count * tiles >= 64


def use_winograd(network: nn.Module) -> None:
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d) and _suits(layer):
            layer.__class__ = WinogradConv2d


def _suits(layer: nn.Conv2d) -> bool:
    return is_plain_3x3(layer) and min(layer.in_channels, layer.out_channels) >= _LEAST_CHANNELS


def convolve(images: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`conv2d` with padding 1. The result is channels_last."""
    count, channels, height, width = images.shape
    (rows_in, rows_out), (columns_in, columns_out) = _transforms(height), _transforms(width)
    # Tiles go outside along the height and inside along the width, so that the 36 positions of a
    # patch end up side by side: (tiles down, 36, tiles across × count, channels).
    rows_in, rows_out = rows_in.flatten(0, 1), rows_out.flatten(0, 1).T
    columns_in = columns_in.transpose(0, 1).flatten(0, 1).expand(height, -1, -1)
    columns_out = columns_out.transpose(0, 1).flatten(0, 1).T.expand(height, -1, -1)

    kernels = _KERNEL_2D @ weight.permute(2, 3, 1, 0).reshape(9, -1)
    values = torch.bmm(columns_in, images.permute(2, 3, 0, 1).reshape(height, width, -1))
    values = (rows_in @ values.flatten(1)).view(len(rows_in) // _PATCH, _PATCH**2, -1, channels)
    values = values @ kernels.view(_PATCH**2, channels, -1)
    values = rows_out @ values.view(len(rows_in), -1)
    values = torch.bmm(columns_out, values.view(height, columns_in.shape[1], -1))
    values = values.view(height, width, count, -1).permute(2, 3, 0, 1)
    values = values.clone(memory_format=torch.channels_last)
    return values if bias is None else values.add_(bias[:, None, None])


@functools.cache
@torch.inference_mode(False)  # inference tensors in the cache could not be used in training
def _transforms(side: int) -> tuple[Tensor, Tensor]:
    """The input and output transforms along one axis, padding included: each (tiles, 6, side)."""
    tiles = math.ceil(side / _TILE)
    into, out = torch.zeros(2, tiles, _PATCH, tiles * _TILE + 2)
    for tile in range(tiles):
        start = tile * _TILE
        into[tile, :, start : start + _PATCH] = torch.tensor(_INPUT)
        out[tile, :, start : start + _TILE] = torch.tensor(_OUTPUT).T
    return into[:, :, 1 : side + 1], out[:, :, :side]
