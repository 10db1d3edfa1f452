"""How much memory training takes, worked out on the `meta` device, which allocates none."""

import functools
import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks
from torch.overrides import TorchFunctionMode

from trainables.data.dataset import Shape
from trainables.models.classifier import build_classifier, count_parameters
from trainables.models.options import ModelOptions
from trainables.training.device import Device
from trainables.training.layers import freeze
from trainables.training.recipe import Recipe

_SMALL_BATCH_PIXELS = 2**20  # up to here, the estimate would take longer than a short trial


class TooLargeError(MemoryError):
    """The estimate exceeds the available memory. Nothing has been allocated."""


@dataclass(frozen=True)
class Footprint:
    """A lower bound in bytes, so that nothing is refused that could have trained."""

    weights: float = 0  # with their gradients and the optimisers' state
    per_image: float = 0  # activations that are kept for the backward pass

    def total(self, batch_size: int) -> float:
        return self.weights + batch_size * self.per_image

    def require(self, batch_size: int, memory: float) -> None:
        """Raise TooLargeError, with the remedy, unless it fits in so many bytes."""
        if self.total(batch_size) <= memory:
            return
        remedy = "Lower data.size, or choose a smaller model"
        # Half is left for what the bound misses, such as the backward pass's own tensors.
        if (fitting := (memory / 2 - self.weights) / self.per_image) >= 2:
            remedy = f"Set train.batch_size to {2 ** int(math.log2(fitting))}, or lower data.size"
        raise TooLargeError(
            f"a batch of {batch_size} needs at least {self.total(batch_size) / 2**30:,.1f} GiB "
            f"with this model, and there are {memory / 2**30:,.1f}. {remedy}."
        )


def estimate_footprint(
    options: ModelOptions, recipe: Recipe, shape: Shape, device: Device
) -> Footprint:
    """Zero (unknown) for a small batch, or for a user's model, which may keep `meta` tensors."""
    asked = getattr(options, "input_size", None)
    side = asked if isinstance(asked, int) else options.largest_side
    resized = asked if isinstance(asked, tuple) else (side, side)
    pixels = recipe.batch_size * max(math.prod(shape.size), math.prod(resized))
    if options.built_in and pixels > _SMALL_BATCH_PIXELS:
        with suppress(Exception), torch.device("meta"):
            return _trace(build_classifier(options, shape, {}), recipe, shape, device)
    return Footprint()


def _trace(model: torch.nn.Module, recipe: Recipe, shape: Shape, device: Device) -> Footprint:
    freeze(model, recipe.freeze)
    kept: dict[torch.UntypedStorage, float] = {}

    def keep(tensor: Tensor) -> None:
        shrink = device.precision.itemsize / 4 if tensor.is_floating_point() else 1
        kept[tensor.untyped_storage()] = shrink * tensor.untyped_storage().nbytes()

    with saved_tensors_hooks(keep, lambda nothing: nothing), _FusedAttention():
        model(torch.empty(2, *shape.size, shape.channels))
    for tensor in model.state_dict().values():
        kept.pop(tensor.untyped_storage(), None)
    trained = sum(each.numel() for each in model.parameters() if each.requires_grad)
    copies = (1 if recipe.optimizer == "sgd" else 2) + bool(recipe.ema_decay)
    return Footprint(4 * (count_parameters(model) + copies * trained), sum(kept.values()) / 2)


class _FusedAttention(TorchFunctionMode):
    """Leaves attention matrices uncounted: `meta` saves them for backward, real devices do not."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        call = functools.partial(func, *args, **kwargs or {})
        if func is not torch.nn.functional.scaled_dot_product_attention:
            return call()
        with saved_tensors_hooks(lambda tensor: None, lambda nothing: nothing):
            return call()
