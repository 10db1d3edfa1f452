"""TrivialAugment (Müller and Hutter, 2021): each image gets one operation at a random strength."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from trainables.training import colour, geometry

# Takes uint8 (N, H, W, C) images, and for each a strength from -1 to 1.
Operation = Callable[[Tensor, Tensor], Tensor]


def operations(reflect: bool) -> dict[str, Operation]:
    """The operations and ranges of torchvision's TrivialAugmentWide."""
    from torchvision.transforms.v2 import functional  # slow to import

    def shear(pixels: Tensor, strengths: Tensor, axis: int) -> Tensor:
        return geometry.warp(pixels, geometry.shear(pixels, 0.99 * strengths, axis), reflect)

    def translate(pixels: Tensor, strengths: Tensor, axis: int) -> Tensor:
        distances = (min(32, pixels.shape[2 - axis]) * strengths).trunc()
        return geometry.warp(pixels, geometry.translation(pixels, distances, axis), reflect)

    def rotate(pixels: Tensor, strengths: Tensor) -> Tensor:
        return geometry.warp(pixels, geometry.rotation(pixels, 135 * strengths), reflect)

    def by_factor(adjust: Operation) -> Operation:
        return lambda pixels, strengths: adjust(pixels, 1 + 0.99 * strengths)

    def without_strength(adjust: Callable[[Tensor], Tensor]) -> Operation:
        return lambda pixels, _: adjust(pixels.permute(0, 3, 1, 2).contiguous()).permute(0, 2, 3, 1)

    return {
        "identity": lambda pixels, _: pixels,
        "shear_x": partial(shear, axis=0),
        "shear_y": partial(shear, axis=1),
        "translate_x": partial(translate, axis=0),
        "translate_y": partial(translate, axis=1),
        "rotate": rotate,
        "brightness": by_factor(colour.brightness),
        "saturation": by_factor(colour.saturation),
        "contrast": by_factor(colour.contrast),
        "sharpness": by_factor(colour.sharpness),
        "posterize": lambda pixels, s: colour.posterize(pixels, 8 - (6 * s.abs()).round()),
        "solarize": lambda pixels, s: colour.solarize(pixels, 255 * (1 - s.abs())),
        "autocontrast": without_strength(functional.autocontrast),
        "equalize": without_strength(functional.equalize),
    }


def trivial_augment(pixels: Tensor, reflect: bool) -> Tensor:
    """Deal the images at random into one group for each operation.

    The groups have one size, so shapes are static and no operation runs on the whole batch. Spare
    places hold copies, whose results are dropped.
    """
    count, chosen_from = len(pixels), operations(reflect).values()
    shape = len(chosen_from), math.ceil(count / len(chosen_from))
    order = torch.rand(math.prod(shape), device=pixels.device).argsort()
    groups = pixels.index_select(0, order % count).unflatten(0, shape)
    strengths = 2 * torch.rand(shape, device=pixels.device) - 1
    results = [
        operation(group, strength)
        for operation, group, strength in zip(chosen_from, groups, strengths, strict=True)
    ]
    return torch.cat(results).index_select(0, order.argsort()[:count])
