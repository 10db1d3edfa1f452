"""The size that a reference network should run at, before asking whether it can."""

import math
from typing import Literal

Size = tuple[int, int]  # height, width
InputSize = int | Size | Literal["native"] | None  # as `model.input_size`

_SMALLEST = 64  # these networks halve an image five times, and AlexNet fails below 63
_LARGE_ENOUGH = 96  # for pretrained filters; smaller images are enlarged
_USUAL_SIDE = 224  # which they are enlarged to, if the weights' own side is above the next value
_LARGEST_OWN_SIDE = 256


def wanted_size(asked: InputSize, images: Size, own: Size, pretrained: bool, fixed: bool) -> Size:
    """`own` is the size that the network was designed for, and `fixed` whether it depends on it."""
    if isinstance(asked, tuple):
        return asked
    if isinstance(asked, int):
        return _at_least(_scaled(images, asked), min(asked, _SMALLEST))
    small = pretrained and min(images) < _LARGE_ENOUGH
    if asked == "native" and (small or fixed):
        return own
    side = min(own) if min(own) <= _LARGEST_OWN_SIDE else _USUAL_SIDE
    if small and math.prod(images) < side**2:
        images = _scaled(images, side)
    return _at_least(images, _SMALLEST)


def _scaled(size: Size, side: int) -> Size:
    """The same aspect ratio, with about as many pixels as a square of this side."""
    factor = side / math.sqrt(math.prod(size))
    return round(size[0] * factor), round(size[1] * factor)


def _at_least(size: Size, side: int) -> Size:
    return max(size[0], side), max(size[1], side)
