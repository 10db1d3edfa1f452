"""One training step."""

import torch
from torch import Tensor, nn

from trainables.training.augment import augment_images
from trainables.training.device import Device
from trainables.training.mixing import mix_images
from trainables.training.objective import Objective
from trainables.training.optimizers import Optimizers
from trainables.training.recipe import Recipe
from trainables.training.user_functions import UserFunction


class Step:
    """A step that a CUDA graph can capture: static shapes, only tensor inputs, no host syncs."""

    def __init__(
        self,
        model: nn.Module,
        recipe: Recipe,
        objective: Objective,
        optimizers: Optimizers,
        device: Device,
        own_augment: UserFunction | None = None,
    ) -> None:
        self.model, self.recipe, self.device = model, recipe, device
        self.objective, self.optimizers = objective, optimizers
        self.own_augment = own_augment
        self.totals = torch.zeros(2, device=device.where)  # sums of batch loss and accuracy

    def __call__(
        self, pixels: Tensor, labels: Tensor, mirrored: Tensor, patches: Tensor, scalars: Tensor
    ) -> None:
        """`patches` are CutMix's areas. `scalars` are the learning-rate factor and Mixup share."""
        factor, share = scalars
        pixels = augment_images(self.recipe, pixels, mirrored, self.own_augment)
        pixels, share = mix_images(self.recipe, pixels, share, patches)
        with self.device.autocast():
            logits = self.model(pixels).float()
        loss = self.objective(logits, labels, share)
        self.optimizers.step(loss, factor)
        self.totals += torch.stack(
            [loss.detach(), self.objective.accuracy(logits.detach(), labels)]
        )
