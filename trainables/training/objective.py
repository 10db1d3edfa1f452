"""The training loss, for one label or several per image."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from trainables.training.augment import mix
from trainables.training.recipe import Recipe


class Objective:
    def __init__(self, recipe: Recipe, labels: np.ndarray, classes: int, where: torch.device):
        """`labels` are the training images', which decide the class weights."""
        self.recipe = recipe
        self.multilabel = labels.ndim == 2
        self.classes = torch.arange(classes, device=where)
        weights = np.ones((2, classes) if self.multilabel else classes)
        if recipe.class_weights == "balanced":
            if self.multilabel:  # between each class's absence and presence
                counts = np.stack([(labels == 0).sum(0), (labels == 1).sum(0)])
            else:
                counts = np.bincount(labels, minlength=classes)
            weights = counts.mean(0) / counts.clip(1)
        self.weights = torch.tensor(weights, dtype=torch.float32, device=where)

    def __call__(self, logits: Tensor, labels: Tensor, share: Tensor) -> Tensor:
        """The batch's loss. `share` is Mixup's weight of each image against the one before it."""
        if self.multilabel:
            targets = (labels == 1).float()
            weights = torch.where(labels == 1, self.weights[1], self.weights[0]) * (labels >= 0)
        else:
            targets = (labels[:, None] == self.classes).float()
            weights = self.weights[labels][:, None].expand_as(targets)
        outcomes = 2 if self.multilabel else len(self.classes)
        smoothing = self.recipe.label_smoothing
        # Each term is linear in the weighted target, so blending those blends the two losses.
        weighted_targets = weights * (targets * (1 - smoothing) + smoothing / outcomes)
        if self.recipe.mixup:
            weighted_targets, weights = mix(weighted_targets, share), mix(weights, share)

        if self.recipe.loss == "squared_error":
            errors = logits.sigmoid() - weighted_targets / weights.clamp(1e-12)
            return (weights * errors.square()).sum(1).mean() / 2
        if self.multilabel:
            return (weights * functional.softplus(logits) - weighted_targets * logits).mean()
        return -(weighted_targets * logits.log_softmax(1)).sum(1).mean()

    def accuracy(self, logits: Tensor, labels: Tensor) -> Tensor:
        if self.multilabel:
            return ((logits > 0) == labels).sum() / (labels >= 0).sum().clamp(1)
        return (logits.argmax(1) == labels).float().mean()
