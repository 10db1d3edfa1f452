"""One training step."""

import torch
from torch import Tensor

from trainables.models.classifier import Classifier
from trainables.training import augment
from trainables.training.device import Device
from trainables.training.objective import Objective
from trainables.training.optimizers import Optimizers
from trainables.training.recipe import Recipe


class Step:
    """A step that a CUDA graph can capture: static shapes, only tensor inputs, no host syncs."""

    def __init__(
        self,
        model: Classifier,
        recipe: Recipe,
        objective: Objective,
        optimizers: Optimizers,
        device: Device,
    ) -> None:
        self.model, self.recipe, self.device = model, recipe, device
        self.objective, self.optimizers = objective, optimizers
        self.totals = torch.zeros(2, device=device.where)  # sums of batch loss and accuracy

    def __call__(self, pixels: Tensor, labels: Tensor, mirrored: Tensor, scalars: Tensor) -> None:
        """`scalars` holds this step's learning-rate factor and Mixup share."""
        recipe = self.recipe
        factor, share = scalars
        reach = min(pixels.shape[1:3]) // 16 if recipe.crop is None else recipe.crop
        if reach or recipe.flip:
            pixels = augment.shift_and_flip(pixels, mirrored, reach, recipe.padding == "reflect")
        if recipe.cutout:
            pixels = augment.cutout(pixels, recipe.cutout)
        if recipe.mixup:
            pixels = augment.mix(pixels, share)
        with self.device.autocast():
            logits = self.model(pixels).float()
        loss = self.objective(logits, labels, share)
        self.optimizers.step(loss, factor)
        self.totals += torch.stack(
            [loss.detach(), self.objective.accuracy(logits.detach(), labels)]
        )
