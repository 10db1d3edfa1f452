"""The base of a study's `model` section.

Options import no torch, so that checking a study and starting Ray need not wait for it.
"""

from collections.abc import Hashable
from typing import Any, ClassVar, Literal

from trainables.settings import Settings

Origin = Literal["scratch", "fine-tuned", "frozen", "ensemble"]
Views = Literal["plain", "mirrored", "shifted"]  # of an image, over which predictions are averaged


class ModelOptions(Settings):
    name: str
    """A built-in model, `timm/<name>`, or `file.py:function`."""

    # `module:function`, called as (options, shape, assets); returns a module that gives logits.
    builder: ClassVar[str]
    # `module:class` of the Learner that fits it.
    learner: ClassVar[str] = "trainables.training.loop:NetworkLearner"
    has_epochs: ClassVar[bool] = True
    # Whether every step is known to run the same kernels, which CUDA graphs and other speed-ups
    # need.
    built_in: ClassVar[bool] = True
    # The side that larger image files are reduced to, unless `data.size` says otherwise.
    largest_side: ClassVar[int] = 64

    @property
    def origin(self) -> Origin:
        return "scratch"

    def recipe_defaults(self) -> dict[str, Any]:
        """Values under `train` that suit this model better than the general defaults."""
        return {}

    @property
    def assets_key(self) -> Hashable:
        """Equal for options with equal assets."""
        return self.name

    def fetch_assets(self) -> dict[str, str]:
        """Put what the builder needs in the cache, and name the entries by role.

        The controller calls this once. A `code` entry identifies the model and is saved with the
        winner; a `weights` entry is absent when a saved winner is rebuilt.
        """
        return {}
