"""Dropout for training on a CPU, where drawing the random numbers is most of its cost."""

import math

import torch
from torch import Tensor, nn

_LEVELS = 2**16


class ThriftyDropout(nn.Dropout):
    """Decides on four values with each 64-bit number; torch's draws a number for every value.

    That rounds the rate to a multiple of 1/65536.
    """

    def forward(self, input: Tensor) -> Tensor:
        dropped = round(self.p * _LEVELS)
        if not (self.training and 0 < dropped < _LEVELS):
            return super().forward(input)
        bits = torch.empty(math.ceil(input.numel() / 4), dtype=torch.int64).random_(-(2**63), None)
        kept = bits.view(torch.int16).ge_(dropped - _LEVELS // 2)
        mask = torch.empty_like(input)  # in the input's layout, which makes the product fast
        mask.as_strided([mask.numel()], [1]).copy_(kept[: mask.numel()])
        return input * mask.mul_(1 / (1 - self.p))
