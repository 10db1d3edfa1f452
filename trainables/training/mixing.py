"""Mixup and CutMix. An image's partner is the one before it, as batches are shuffled."""

import numpy as np
import torch
from torch import Tensor

from trainables.training.recipe import Recipe


def draw_patches(recipe: Recipe, random: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """The share of each image's area that CutMix asks for. Beside Mixup, half of them get none."""
    if not recipe.cutmix:
        return np.zeros(shape, np.float32)
    areas = random.beta(recipe.cutmix, recipe.cutmix, shape).astype(np.float32)
    return areas * (random.random(shape) < 0.5) if recipe.mixup else areas


def mix_images(
    recipe: Recipe, pixels: Tensor, share: Tensor, patches: Tensor
) -> tuple[Tensor, Tensor]:
    """The mixed images, and how much of each is its own: Mixup's one `share`, or else (N, 1)."""
    if not recipe.cutmix:
        return mix(pixels, share) if recipe.mixup else pixels, share
    patched, kept = cutmix(pixels, patches)
    if not recipe.mixup:
        return patched, kept[:, None]
    shares = torch.where(patches > 0, 1, share)
    blended = patched.float().lerp_(pixels.roll(1, 0).float(), 1 - shares[:, None, None, None])
    return blended, (kept * shares)[:, None]


def mix(values: Tensor, share: Tensor) -> Tensor:
    """Blend each row with the one before it."""
    values = values.float()
    return share * values + (1 - share) * values.roll(1, 0)


def cutmix(pixels: Tensor, areas: Tensor) -> tuple[Tensor, Tensor]:
    """Paste a box from each image's partner, and say what share of the image is left.

    The box's centre is anywhere in the image, so an edge may cut it below the area asked for.
    """
    count, height, width, channels = pixels.shape
    sides = areas.sqrt()[:, None]
    rows = random_spans(count, height, (sides * height).round().long(), pixels.device)
    columns = random_spans(count, width, (sides * width).round().long(), pixels.device)
    inside = rows[:, :, None] & columns.repeat_interleave(channels, 1)[:, None, :]
    patched = torch.where(inside.view(pixels.shape), pixels.roll(1, 0), pixels)
    return patched, 1 - rows.sum(1) * columns.sum(1) / (height * width)


def random_spans(count: int, length: int, sides: Tensor | int, device: torch.device) -> Tensor:
    """(count, length) bool: runs of `sides` pixels, each centred anywhere along the length."""
    starts = torch.randint(length, (count, 1), device=device) - sides // 2
    offsets = torch.arange(length, device=device) - starts
    return (offsets >= 0) & (offsets < sides)
