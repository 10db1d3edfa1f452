"""Changing the colours of uint8 (N, H, W, C) images, grey ones too, each by its own amount.

torchvision's functions give the same results, but take one amount for a whole batch. A factor of 1
changes nothing.
"""

import torch
from torch import Tensor
from torch.nn import functional


def brightness(pixels: Tensor, factors: Tensor) -> Tensor:
    return _to_pixels(pixels.float().mul_(_per_image(factors)))


def contrast(pixels: Tensor, factors: Tensor) -> Tensor:
    values = pixels.float()
    return _scale_from(_grey(values.mean(1, keepdim=True)).mean(2, keepdim=True), values, factors)


def saturation(pixels: Tensor, factors: Tensor) -> Tensor:
    if pixels.shape[3] == 1:
        return pixels
    values = pixels.float()
    return _scale_from(_grey(values).expand_as(values).contiguous(), values, factors)


def sharpness(pixels: Tensor, factors: Tensor) -> Tensor:
    """A factor of 0 blurs all but the border by Pillow's 3×3 kernel: ones around a five."""
    if min(pixels.shape[1:3]) < 3:
        return pixels
    values = pixels.float()
    means = functional.avg_pool2d(values.permute(0, 3, 1, 2), 3, stride=1).permute(0, 2, 3, 1)
    blurred = values.clone()
    blurred[:, 1:-1, 1:-1].lerp_(means, 9 / 13)
    return _scale_from(blurred, values, factors)


def hue(pixels: Tensor, turns: Tensor) -> Tensor:
    """Move each colour round the colour wheel by this share of a full turn."""
    if pixels.shape[3] == 1:
        return pixels
    red, green, blue = pixels.permute(3, 0, 1, 2).contiguous().float()
    top = red.maximum(green).maximum(blue)
    chroma = top - red.minimum(green).minimum(blue)
    # Places on the wheel are in sixths of a turn: red is at 0, green at 2 and blue at 4.
    places = torch.where(top == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    places = torch.where(top == red, green - blue, places).div_(chroma.clamp(min=1))
    places += 6 * turns[:, None, None]
    channels = []
    for own_place in (0, 2, 4):  # a channel is full within 1 of its place, and lowest beyond 2
        offsets = (places - own_place).div_(6)
        distances = offsets.sub_(offsets.round()).abs_().mul_(6)
        channels.append(_to_pixels(top - distances.sub_(1).clamp_(0, 1).mul_(chroma)))
    return torch.stack(channels, 3)


def posterize(pixels: Tensor, bits: Tensor) -> Tensor:
    """Keep the highest `bits` bits of each value."""
    return pixels & _per_image(256 - 2 ** (8 - bits.long())).byte()


def solarize(pixels: Tensor, thresholds: Tensor) -> Tensor:
    """Invert the values from the threshold up."""
    return torch.where(pixels >= _per_image(thresholds), 255 - pixels, pixels)


def _grey(values: Tensor) -> Tensor:
    """(N, H, W, 1) brightness as the eye sees it, by the weights of ITU-R 601."""
    if values.shape[3] == 1:
        return values
    red, green, blue = values.unbind(3)
    return (0.299 * red).add_(green, alpha=0.587).add_(blue, alpha=0.114)[..., None]


def _scale_from(base: Tensor, values: Tensor, factors: Tensor) -> Tensor:
    """Multiply the distance of `values` from `base` by the factors. This overwrites `values`."""
    return _to_pixels(values.sub_(base).mul_(_per_image(factors)).add_(base))


def _per_image(amounts: Tensor) -> Tensor:
    return amounts[:, None, None, None]


def _to_pixels(values: Tensor) -> Tensor:
    return values.clamp_(0, 255).round_().byte()
