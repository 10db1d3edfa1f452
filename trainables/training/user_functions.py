"""Calling the user's own loss and augmentation, and checking what they return."""

from collections.abc import Callable, Mapping
from pathlib import Path

import torch
from torch import Tensor

from trainables.training.recipe import Recipe
from trainables.user_code import load_function


class UserFunction:
    def __init__(self, key: str, name: str, assets: Mapping[str, Path]) -> None:
        self.title = f"train.{key}: {name}"
        self.function: Callable[..., object] = load_function(name, key, assets)

    def __call__(self, *arguments: Tensor, shape: torch.Size, meaning: str) -> Tensor:
        """The function's result, which must be floats of this shape. `meaning` says what of."""
        result = self.function(*arguments)
        if isinstance(result, Tensor) and result.shape == shape and result.is_floating_point():
            return result.float()
        found = type(result).__name__
        if isinstance(result, Tensor):
            found = f"{str(result.dtype).removeprefix('torch.')} of shape {tuple(result.shape)}"
        raise ValueError(
            f"{self.title} must return {meaning}: floats of shape {tuple(shape)}, not {found}"
        )


def user_functions(recipe: Recipe, assets: Mapping[str, Path]) -> dict[str, UserFunction]:
    """By the recipe's key."""
    return {key: UserFunction(key, name, assets) for key, name in recipe.functions.items()}
