"""The models that `model.name` can ask for, and the options of each."""

from typing import Any, Literal

from pydantic import Field

from trainables.errors import InputError, suggestion
from trainables.models.options import ModelOptions


class MetENetOptions(ModelOptions):
    builder = "trainables.models.metenet:metenet"

    blocks: int = Field(4, ge=1, le=8)
    """Blocks of two convolutions and a pooling."""
    filters: int = Field(32, ge=1, le=512)
    """Filters in the first block; each later block doubles them."""
    dropout: float = Field(0.35, ge=0, lt=1)
    """Dropout in the head; the blocks' scales with it."""
    block_dropout: bool = True
    """Whether the blocks have dropout too."""
    norm: Literal["each", "second"] = "each"
    """Which convolutions of a block are followed by batch norm and ReLU."""
    hidden: int = Field(1024, ge=8)
    """Units in the head's first layer; the second has an eighth of them."""


BUILT_IN: dict[str, type[ModelOptions]] = {
    "metenet": MetENetOptions,
}


def options_class(name: str) -> type[ModelOptions]:
    if name not in BUILT_IN:
        raise InputError(f"unknown model '{name}'. {suggestion(name, BUILT_IN)}")
    return BUILT_IN[name]


def parse_options(values: dict[str, Any]) -> ModelOptions:
    return options_class(values["name"]).model_validate(values)
