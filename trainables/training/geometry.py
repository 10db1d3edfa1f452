"""Cropping, turning and shearing a batch, each image in its own way.

torchvision's transforms give a whole batch one setting. Here a move is (N, 2, 3) affine matrices,
which say where each output pixel comes from. Positions run from -1 to 1 along both sides.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

_MOST_STRETCH = 4 / 3  # of a resized crop's aspect ratio


def warp(pixels: Tensor, matrices: Tensor, reflect: bool) -> Tensor:
    """Resample uint8 (N, H, W, C) images bilinearly. Beyond the edge they are mirrored or black."""
    images = pixels.permute(0, 3, 1, 2).float()
    grid = functional.affine_grid(matrices, list(images.shape), align_corners=False)
    padding = "reflection" if reflect else "zeros"
    moved = functional.grid_sample(images, grid, padding_mode=padding, align_corners=False)
    return moved.round_().byte().permute(0, 2, 3, 1).contiguous()


def identity(pixels: Tensor) -> Tensor:
    return torch.eye(2, 3, device=pixels.device).repeat(len(pixels), 1, 1)


def rotation(pixels: Tensor, degrees: Tensor) -> Tensor:
    """Anticlockwise about the centre."""
    aspect, radians = pixels.shape[2] / pixels.shape[1], degrees.deg2rad()
    cos, sin, zero = radians.cos(), radians.sin(), torch.zeros_like(radians)
    return torch.stack([cos, -sin / aspect, zero, sin * aspect, cos, zero], 1).view(-1, 2, 3)


def shear(pixels: Tensor, slopes: Tensor, axis: int) -> Tensor:
    """About the centre. Axis 0 slides the rows across, and axis 1 slides the columns down."""
    matrices = identity(pixels)
    matrices[:, axis, 1 - axis] = slopes * (pixels.shape[1 + axis] / pixels.shape[2 - axis])
    return matrices


def translation(pixels: Tensor, distances: Tensor, axis: int) -> Tensor:
    """By so many pixels: to the right on axis 0, and down on axis 1."""
    matrices = identity(pixels)
    matrices[:, axis, 2] = distances * (-2 / pixels.shape[2 - axis])
    return matrices


def with_random_crops(matrices: Tensor, least_area: float) -> Tensor:
    """The same moves, each of a random box inside its image and not of the whole."""
    draws = torch.rand(4, len(matrices), device=matrices.device)
    log_area = (least_area + (1 - least_area) * draws[0]).log()
    # A large box can be stretched only so far before one side leaves the image.
    log_stretch = (2 * draws[1] - 1) * (-log_area).clamp(max=math.log(_MOST_STRETCH))
    sides = (torch.stack([log_area + log_stretch, log_area - log_stretch], 1) / 2).exp()
    cropped = sides[:, :, None] * matrices
    cropped[:, :, 2] += (2 * draws[2:].T - 1) * (1 - sides)
    return cropped
