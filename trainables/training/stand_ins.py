"""Swapping in layers that train faster on a CPU with bf16."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import nn

from trainables.training.device import Device
from trainables.training.dropout import ThriftyDropout
from trainables.training.fourier import FourierConv2d
from trainables.training.layers import is_plain_3x3, replaced


@contextmanager
def stand_ins(network: nn.Module, device: Device) -> Iterator[None]:
    """Only classes change, and only within the block: validation and checkpoints see none of it."""
    suits = device.where.type == "cpu" and device.precision == torch.bfloat16
    with ExitStack() as undo:
        for layer in network.modules() if suits else ():
            if is_plain_3x3(layer):
                undo.enter_context(replaced(layer, "__class__", FourierConv2d))
            elif type(layer) is nn.Dropout:
                undo.enter_context(replaced(layer, "__class__", ThriftyDropout))
        yield
