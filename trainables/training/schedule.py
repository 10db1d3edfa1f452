"""Learning-rate schedules, which always span the recipe's full length."""

import numpy as np

from trainables.training.recipe import Recipe


def rate_factors(recipe: Recipe, epoch: int, steps: int) -> np.ndarray:
    """The multiple of the peak rate at each step of an epoch, counted from 0."""
    step, total = epoch * steps + np.arange(steps), recipe.epochs * steps
    warm = int(recipe.warmup * total)
    done = (step - warm) / (total - warm)
    decayed = {
        "constant": np.ones(steps),
        "step": np.full(steps, recipe.step_factor ** (epoch // recipe.step_epochs)),
        "cosine": (1 + np.cos(np.pi * done)) / 2,
        "linear": 1 - done,
    }[recipe.schedule]
    return np.where(step < warm, (step + 1) / max(warm, 1), decayed)
