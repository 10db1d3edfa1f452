"""One training step, and its replay as a CUDA graph."""

import os
from collections.abc import Callable

import torch
from torch import Tensor

from trainables.models.classifier import Classifier
from trainables.training import augment
from trainables.training.device import Device
from trainables.training.objective import Objective
from trainables.training.optimizers import Optimizers
from trainables.training.recipe import Recipe

_EAGER_STEPS = 3  # create the optimisers' state and the libraries' workspaces before a capture


class Step:
    """Shapes are static, every changing value is a tensor, and nothing waits for the device."""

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


class Graphed:
    """Runs a step eagerly a few times, then captures and replays it."""

    def __init__(self, step: Step) -> None:
        self.step = step
        self.stream = torch.cuda.Stream()
        self.calls = 0
        self.inputs: list[Tensor] = []
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, *inputs: Tensor) -> None:
        self.calls += 1
        if self.calls == _EAGER_STEPS + 1:
            self._capture(inputs)
        if self.graph is not None:
            for captured, value in zip(self.inputs, inputs, strict=True):
                captured.copy_(value)
            self.graph.replay()
            return
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            self.step(*inputs)
        torch.cuda.current_stream().wait_stream(self.stream)

    def _capture(self, inputs: tuple[Tensor, ...]) -> None:
        self.inputs = [value.clone() for value in inputs]
        graph = torch.cuda.CUDAGraph()
        before = torch.cuda.current_stream()
        try:
            # A model that reads a value on the host raises here, before it can spoil the capture.
            with torch.cuda.graph(graph, stream=self.stream, capture_error_mode="thread_local"):
                torch.cuda.set_sync_debug_mode("error")
                try:
                    self.step(*self.inputs)
                finally:
                    torch.cuda.set_sync_debug_mode("default")
        except RuntimeError:
            torch.cuda.set_stream(before)
            self.step.model.zero_grad()
        else:
            self.graph = graph


def replayed(step: Step) -> Callable[..., None]:
    """Graphs are opt-in until they have been measured; fp16 loss scaling cannot be captured."""
    device = step.device
    wanted = os.environ.get("SWEEP_CUDA_GRAPHS") == "1"
    return Graphed(step) if wanted and device.cuda and device.precision != torch.float16 else step
