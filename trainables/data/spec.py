"""The `data` section of a study."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from trainables.data.published import PUBLISHED
from trainables.errors import suggestion
from trainables.settings import Settings

MAX_SIZE = 1024
Share = Annotated[float, Field(gt=0, lt=1)]


class Columns(Settings):
    """A manifest's columns, where they do not have the usual names."""

    path: str | None = None
    """The image file, relative to the manifest."""
    label: str | None = None
    """Its label or labels."""
    split: str | None = None
    """train, val or test."""
    group: str | None = None
    """What must stay on one side of every split: a patient, a part, a video."""


class DataSpec(Settings):
    name: str | None = None
    """A published data set."""
    path: str | None = None
    """Your own images: a folder, a CSV manifest or an .npz file, relative to the study file."""
    size: int | None = Field(None, ge=4, le=MAX_SIZE)
    """The side length in pixels that images are brought to. Default: suits the data."""
    test: Share | Literal["official", "none"] | None = None
    """The share of all images held out. Default: the data's own test part, or else 0.2."""
    folds: int = Field(5, ge=1, le=100)
    """Cross-validation folds; 1 means one split."""
    validation: Share | Literal["official"] = 0.1
    """With one split, the share of all images that validates."""
    limit: int | None = Field(None, ge=2)
    """Use a stratified subset of this many images, taken before any split."""
    seed: int = Field(0, ge=0)
    """Decides the subset and the splits."""
    columns: Columns = Columns()
    """A manifest's `path`, `label`, `split` and `group` columns, if they have unusual names."""
    label_separator: str | None = None
    """What parts several labels in a cell, in quotes; '' for nothing. Default: ; or |."""
    share_pictures: bool = False
    """Let thumbnails of your own images go to a remote tracking server."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.name is None) == (self.path is None):
            raise ValueError("give either `name` (a published data set) or `path` (your own)")
        if self.name is not None and self.name not in PUBLISHED:
            raise ValueError(f"unknown data set '{self.name}'. {suggestion(self.name, PUBLISHED)}")
        shares = [share for share in (self.test, self.validation) if isinstance(share, float)]
        if self.folds == 1 and sum(shares) >= 1:
            raise ValueError("`test` and `validation` leave no images to train on")
        return self

    @property
    def mirrorable(self) -> bool:
        """Whether a mirrored image may be shown to a model at all."""
        return self.name is None or PUBLISHED[self.name].mirrorable
