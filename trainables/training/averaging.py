"""An exponential moving average of a model's weights."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack

import numpy as np
import torch
from torch import Tensor, nn

from trainables.training.device import Device
from trainables.training.layers import replaced, training_batch_norms

_STATISTICS_IMAGES = 1024  # on which batch norm's statistics are measured


def statistics_rows(train: np.ndarray, batch_size: int) -> np.ndarray:
    """Whole batches of the training images, shuffled as those may be in the order of classes."""
    count = max(min(len(train), _STATISTICS_IMAGES) // batch_size, 1) * batch_size
    return np.random.default_rng(0).permutation(train)[:count]


class WeightAverage:
    """The model holds the trained weights while it trains, and otherwise their average.

    `spare` holds the other of the two. They change places by copying, because optimisers and CUDA
    graphs keep to the tensors that they were given. With a decay of 0, nothing is done.
    """

    def __init__(
        self, model: nn.Module, decay: float, batches: Callable[[], Iterator[Tensor]], on: Device
    ) -> None:
        """`batches` gives the images on which batch norm's statistics are measured."""
        self.model, self.decay, self.batches, self.device = model, decay, batches, on
        self.weights = [
            each.detach() for each in model.parameters() if decay and each.requires_grad
        ]
        self.spare = [each.clone() for each in self.weights]
        self.training = False

    def start_training(self) -> None:
        if self.weights and not self.training:
            self._swap()

    def update(self, step: int) -> None:
        """After the trial's `step`-th step. The decay starts low, to forget the first weights."""
        if self.weights:
            decay = min(self.decay, (1 + step) / (10 + step))
            torch._foreach_lerp_(self.spare, self.weights, 1 - decay)

    def apply(self) -> None:
        """Put the average in the model, whose layers must be in the modes that they trained in."""
        if self.training:
            self._swap()
            self._measure_batch_norms()

    def restore(self, spare: list[Tensor] | None) -> None:
        """From a checkpoint. That of a finished trial has no use for the trained weights."""
        if spare:
            torch._foreach_copy_(self.spare, spare)

    def _swap(self) -> None:
        for weight, spare in zip(self.weights, self.spare, strict=True):
            held = weight.clone()
            weight.copy_(spare)
            spare.copy_(held)
        self.training = not self.training

    @torch.no_grad()
    def _measure_batch_norms(self) -> None:
        """The running statistics belong to the trained weights, so measure the average's own.

        torch's `update_bn` would also overwrite those of frozen layers, and leave dropout on.
        """
        if not (layers := training_batch_norms(self.model)):
            return
        self.model.eval()
        for number, pixels in enumerate(self.batches(), 1):
            with ExitStack() as undo, self.device.autocast():
                for layer in layers:
                    undo.enter_context(replaced(layer, "training", True))
                    undo.enter_context(replaced(layer, "momentum", 1 / number))  # a plain mean
                self.model(pixels)
