"""Augmentation of a whole batch on the device. Shapes are static and nothing syncs the host."""

import functools

import torch
from torch import Tensor

from trainables.training import colour, geometry
from trainables.training.mixing import random_spans
from trainables.training.recipe import Recipe
from trainables.training.trivial_augment import trivial_augment
from trainables.training.user_functions import UserFunction


def augment_images(
    recipe: Recipe, pixels: Tensor, mirrored: Tensor, own: UserFunction | None = None
) -> Tensor:
    """All that the recipe does to uint8 (N, H, W, C) images before they are mixed."""
    reflect = recipe.padding == "reflect"
    reach = min(pixels.shape[1:3]) // 16 if recipe.crop is None else recipe.crop
    if reach or recipe.flip:
        pixels = shift_and_flip(pixels, mirrored, reach, reflect)
    if recipe.resized_crop < 1 or recipe.rotation or recipe.quarter_turns:
        pixels = _crop_and_turn(recipe, pixels, reflect)
    if recipe.trivial_augment:
        pixels = trivial_augment(pixels, reflect)
    if recipe.colour_jitter:
        for adjust in (colour.brightness, colour.contrast, colour.saturation):
            pixels = adjust(pixels, 1 + _up_to(recipe.colour_jitter, pixels))
    if recipe.hue_jitter:
        pixels = colour.hue(pixels, _up_to(recipe.hue_jitter, pixels))
    if own is not None:
        images = pixels.permute(0, 3, 1, 2).contiguous() / 255
        images = own(images, shape=images.shape, meaning="the images, from 0 to 1")
        pixels = 255 * images.permute(0, 2, 3, 1).contiguous()
    return cutout(pixels, recipe.cutout) if recipe.cutout else pixels


def _up_to(limit: float, pixels: Tensor) -> Tensor:
    """A random amount for each image, from -limit to limit."""
    return torch.empty(len(pixels), device=pixels.device).uniform_(-limit, limit)


def _crop_and_turn(recipe: Recipe, pixels: Tensor, reflect: bool) -> Tensor:
    """In one resampling, as each blurs the image a little."""
    degrees = _up_to(recipe.rotation, pixels)
    if recipe.quarter_turns:
        degrees += 90 * torch.randint(4, degrees.shape, device=pixels.device)
    matrices = geometry.rotation(pixels, degrees)
    if recipe.resized_crop < 1:
        matrices = geometry.with_random_crops(matrices, recipe.resized_crop)
    # An upright box lies inside the image, and zeros would only darken its rim.
    upright = not (recipe.rotation or recipe.quarter_turns)
    return geometry.warp(pixels, matrices, reflect or upright)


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
    rows = random_spans(count, height, side, pixels.device)
    columns = random_spans(count, width, side, pixels.device)
    square = rows[:, :, None] & columns[:, None, :]
    return pixels.masked_fill(square[..., None], 128)
