"""The training loss, for one label or several per image."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from trainables.training.mixing import mix
from trainables.training.recipe import Recipe
from trainables.training.user_functions import UserFunction


class Objective:
    def __init__(
        self,
        recipe: Recipe,
        labels: np.ndarray,
        classes: int,
        where: torch.device,
        own_loss: UserFunction | None = None,
    ):
        """`labels` are the training images', which decide the class weights."""
        self.recipe, self.own_loss = recipe, own_loss
        self.mixes = bool(recipe.mixup or recipe.cutmix)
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
        """The batch's loss. `share` is the weight of each image against the one before it."""
        if self.multilabel:
            targets = (labels == 1).float()
            weights = torch.where(labels == 1, self.weights[1], self.weights[0]) * (labels >= 0)
        else:
            targets = (labels[:, None] == self.classes).float()
            weights = self.weights[labels][:, None].expand_as(targets)
        outcomes = 2 if self.multilabel else len(self.classes)
        smoothing = self.recipe.label_smoothing
        targets = targets * (1 - smoothing) + smoothing / outcomes
        if self.own_loss is not None:
            losses = self._own_losses(self.own_loss, logits, targets, weights)
            if self.mixes:
                partners = targets.roll(1, 0), weights.roll(1, 0)
                losses = self._own_losses(self.own_loss, logits, *partners).lerp(losses, share)
            return losses.mean()

        # Each term is linear in the weighted target, so blending those blends the two losses.
        weighted_targets = weights * targets
        if self.mixes:
            weighted_targets, weights = mix(weighted_targets, share), mix(weights, share)

        if self.recipe.loss == "squared_error":
            errors = logits.sigmoid() - weighted_targets / weights.clamp(1e-12)
            return (weights * errors.square()).sum(1).mean() / 2
        if self.multilabel:
            return (weights * functional.softplus(logits) - weighted_targets * logits).mean()
        return -(weighted_targets * logits.log_softmax(1)).sum(1).mean()

    def _own_losses(
        self, loss: UserFunction, logits: Tensor, targets: Tensor, weights: Tensor
    ) -> Tensor:
        """The user's losses, weighted: (N, K) with several labels an image, or else (N, 1)."""
        if self.multilabel:
            meaning = 'a loss for each image and class, as with reduction="none"'
            return weights * loss(logits, targets, shape=logits.shape, meaning=meaning)
        meaning = 'a loss for each image, as with reduction="none"'
        losses = loss(logits, targets, shape=logits.shape[:1], meaning=meaning)
        return weights[:, :1] * losses[:, None]

    def accuracy(self, logits: Tensor, labels: Tensor) -> Tensor:
        if self.multilabel:
            return ((logits > 0) == labels).sum() / (labels >= 0).sum().clamp(1)
        return (logits.argmax(1) == labels).float().mean()
