"""3×3 convolutions of small maps by the discrete Fourier transform, for training in bf16.

A 4×4 map takes 37 multiplications for each pair of channels in place of 144, and an 8×8 map 121 in
place of 576. Winograd's transforms save as much, but magnify rounding errors too much for bf16.
"""

import functools
import math
from typing import Any

import torch
from torch import Tensor, nn


class FourierConv2d(nn.Conv2d):
    """Stands in for a layer that `is_plain_3x3`."""

    def forward(self, input: Tensor) -> Tensor:
        if input.dtype == torch.bfloat16 and self._is_faster(input):
            return convolve(input, self.weight, self.bias)
        return super().forward(input)

    def _is_faster(self, images: Tensor) -> bool:
        """Whether the transforms cost less than they save. The limits are measured."""
        if images.ndim != 4 or not images.is_contiguous(memory_format=torch.channels_last):
            return False
        count, channels, height, width = images.shape
        small = 2 <= height <= 8 and 2 <= width <= 8
        deep = min(channels, self.out_channels) >= 3 / 4 * height * width
        return small and deep and count >= 64 and count * channels * self.out_channels >= 2**19


def convolve(images: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`conv2d` with padding 1, in the images' precision. The result is channels_last."""
    count, channels, height, width = images.shape
    of_images, of_kernels, back = _transforms(height, width, images.dtype)
    taps = weight.permute(2, 3, 0, 1).to(images.dtype, memory_format=torch.contiguous_format)
    kernels = (of_kernels @ taps.reshape(9, -1)).view(-1, len(weight), channels)
    values = of_images @ images.permute(2, 3, 0, 1).reshape(height * width, -1)
    values = _MixChannels.apply(values.view(-1, count, channels), kernels)
    values = (back @ values.flatten(1)).view(height, width, count, -1).permute(2, 3, 0, 1)
    values = values.contiguous(memory_format=torch.channels_last)
    return values if bias is None else values + bias.to(values.dtype)[:, None, None]


class _MixChannels(torch.autograd.Function):
    """The product of values (waves, count, in) and kernels (waves, out, in).

    Autograd's own gradient of the kernels is transposed, and takes as long to copy as to compute.
    """

    @staticmethod
    def forward(context: Any, values: Tensor, kernels: Tensor) -> Tensor:
        context.save_for_backward(values, kernels)
        return values @ kernels.mT

    @staticmethod
    def backward(context: Any, slope: Tensor) -> tuple[Tensor, Tensor]:
        values, kernels = context.saved_tensors
        return slope @ kernels, slope.mT @ values


@functools.cache
@torch.inference_mode(False)  # inference tensors in the cache could not be used in training
def _transforms(height: int, width: int, precision: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
    """The matrices for images (waves, pixels), kernels (waves, 9) and the way back (pixels, waves).

    A complex product takes three real ones, of cosine waves whose phases are a third of a turn
    apart. Of two opposite frequencies only one is needed, and frequency zero needs one wave.
    """
    # A period has a zero beyond the map, which pads both ends. With odd periods, only frequency
    # zero is its own opposite.
    periods = [(side + 1) | 1 for side in (height, width)]
    size = math.prod(periods)
    axes = [(torch.arange(period).double() - period // 2) / period for period in periods]
    # Zero is in the middle of the list, and the frequencies before it are opposite to those after.
    frequencies = torch.cartesian_prod(*axes)[size // 2 :].repeat_interleave(3, 0)[2:]
    phases = torch.arange(len(frequencies)).double()[:, None] / 3  # in turns

    def waves(rows: Tensor, columns: Tensor, phases: Tensor) -> Tensor:
        places = torch.cartesian_prod(rows, columns).double()
        return torch.cos(2 * math.pi * (frequencies @ places.T + phases))

    rows, columns, taps = torch.arange(height), torch.arange(width), torch.tensor([1, 0, -1])
    back = waves(rows, columns, 2 * phases) / size
    back[1:] *= 8 / 3  # 2 for the opposite frequency; three products add up to 3/4 of a complex one
    of_images, of_kernels = waves(rows, columns, phases), waves(taps, taps, phases)
    return of_images.to(precision), of_kernels.to(precision), back.to(precision).T
