"""Learning-rate schedules, which always span the recipe's full length."""

import time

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


class SqueezedSchedule:
    """The rest of a recipe's schedule, passed through by the clock wherever steps would be slower.

    So the rate has fallen as planned when the time is up, however few steps there were.
    """

    def __init__(self, recipe: Recipe, steps: int, epochs_done: int, ends: float) -> None:
        """`steps` are those of an epoch, and `ends` is on the monotonic clock."""
        self.recipe, self.steps, self.ends = recipe, steps, ends
        self.position = float(epochs_done * steps)  # in steps of the full schedule
        self.total = recipe.epochs * steps
        self.latest: float | None = None  # when the last step began

    @property
    def over(self) -> bool:
        return time.monotonic() >= self.ends

    def next_factor(self) -> float:
        """The multiple of the peak rate for the step that begins now."""
        now = time.monotonic()
        if self.latest is not None:
            share = (now - self.latest) / max(self.ends - self.latest, 1e-9)
            self.position += max(share * (self.total - self.position), 1)
        self.latest = now
        epoch, step = divmod(min(int(self.position), self.total - 1), self.steps)
        return float(rate_factors(self.recipe, epoch, self.steps)[step])
