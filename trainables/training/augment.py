"""Augmentation of a whole batch on the device. Shapes are static and nothing syncs the host."""

import torch
from torch import Tensor


def shift_and_flip(pixels: Tensor, mirrored: Tensor, reach: int, reflect: bool) -> Tensor:
    """Move each (H, W, C) image by up to `reach` pixels and mirror the marked ones: one gather."""
    count, height, width, channels = pixels.shape
    moves = torch.randint(-reach, reach + 1, (2, count, 1), device=pixels.device)
    rows = torch.arange(height, device=pixels.device) + moves[0]
    columns = torch.arange(width, device=pixels.device) + moves[1]
    columns = torch.where(mirrored[:, None], width - 1 - columns, columns)
    source_rows, source_columns = _reflect(rows, height), _reflect(columns, width)
    sources = (source_rows[:, :, None] * width + source_columns[:, None, :]).view(count, -1, 1)
    moved = pixels.flatten(1, 2).gather(1, sources.expand(-1, -1, channels)).view(pixels.shape)
    if reflect:
        return moved
    inside = (source_rows == rows)[:, :, None] & (source_columns == columns)[:, None, :]
    return moved * inside[..., None]


def _reflect(positions: Tensor, length: int) -> Tensor:
    return (length - 1 - (length - 1 - positions.abs()).abs()).clamp(0)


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
