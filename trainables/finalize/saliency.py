"""Saliency: which parts of an image make a model prefer its wrong answer to the label."""

import numpy as np
import torch
from torch.nn import functional

from trainables.models.classifier import Classifier

_CELLS = 12  # along a side. The gradient of single pixels is mostly noise


def saliency(model: Classifier, image: np.ndarray, label: np.ndarray) -> np.ndarray | None:
    """(cells, cells) from 0 to 1, for a (H, W, C) image: the gradient times the image's detail.

    The gradient alone is largest on blank areas in a transformer. None for a model without a
    gradient, such as nearest neighbours.
    """
    pixels = torch.tensor(image[None], dtype=torch.float32, device=model.mean.device)
    try:
        with torch.enable_grad():
            (logits,) = model(pixels.requires_grad_())
            (gradient,) = torch.autograd.grad(_mistake(logits, label), pixels)
    except RuntimeError:
        return None
    picture, gradient = (each.detach().cpu().permute(0, 3, 1, 2) for each in (pixels, gradient))
    # A tiny image has hardly more pixels than cells, and would be left without detail.
    means = functional.adaptive_avg_pool2d(picture, min(_CELLS, max(min(image.shape[:2]) // 4, 1)))
    detail = picture - functional.interpolate(means, picture.shape[2:], mode="bilinear")
    sizes = functional.adaptive_avg_pool2d((gradient * detail).abs().sum(1), _CELLS)[0]
    return (sizes / sizes.max()).numpy() if sizes.max() > 0 else None


def _mistake(logits: torch.Tensor, label: np.ndarray) -> torch.Tensor:
    """The wrong class's lead in logits; with several labels, the most wrong class's logit."""
    if label.ndim == 0:
        return logits.max() - logits[int(label)]
    signs = torch.tensor((1 - 2 * label) * (label >= 0), device=logits.device)
    return (signs * logits).max()
