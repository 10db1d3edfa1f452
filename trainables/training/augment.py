"""Augmentation of a whole batch on the device. Shapes are static and nothing syncs the host."""

import functools

import torch
from torch import Tensor


def shift_and_flip(pixels: Tensor, mirrored: Tensor, reach: int, reflect: bool) -> Tensor:
    """Shift each (H, W, C) image by up to `reach` pixels and flip the `mirrored`, in one gather."""
    count, height, width, channels = pixels.shape
    down, across = torch.randint(2 * reach + 1, (2, count), device=pixels.device)
    across = across.add(mirrored, alpha=2 * reach + 1)
    rows, rows_inside = _moves(height, reach, pixels.device)
    columns, columns_inside = _moves(width, reach, pixels.device)
    sources = torch.add(columns[across, None, :], rows[down, :, None], alpha=width)
    moved = pixels.flatten(1, 2).gather(1, sources.view(count, -1, 1).expand(-1, -1, channels))
    if reflect:
        return moved.view(pixels.shape)
    inside = rows_inside[down, :, None] & columns_inside[across, None, :]
    return moved.view(pixels.shape) * inside[..., None]


@functools.cache
def _moves(length: int, reach: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Where each pixel along one side comes from, and whether that is inside the image.

    There is a row for each shift, and then one for each shift of the mirror image.
    """
    shifts = torch.arange(-reach, reach + 1, device=device)
    positions = torch.arange(length, device=device) + shifts[:, None]
    positions = torch.cat([positions, length - 1 - positions])
    reflected = (length - 1 - (length - 1 - positions.abs()).abs()).clamp(0)
    return reflected, reflected == positions


def cutout(pixels: Tensor, side: int) -> Tensor:
    """Grey out a square whose centre is anywhere in the image."""
    count, height, width, _ = pixels.shape

    def covered(length: int) -> Tensor:
        start = torch.randint(length, (count, 1), device=pixels.device) - side // 2
        offsets = torch.arange(length, device=pixels.device) - start
        return (offsets >= 0) & (offsets < side)

    square = covered(height)[:, :, None] & covered(width)[:, None, :]
    return pixels.masked_fill(square[..., None], 128)


def mix(values: Tensor, share: Tensor) -> Tensor:
    """Blend each row with the one before it. Batches are shuffled, so that is a random partner."""
    values = values.float()
    return share * values + (1 - share) * values.roll(1, 0)
