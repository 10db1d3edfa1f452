"""The `data` section of a study."""

import os
import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PrivateAttr, model_validator

from trainables.data.source import Resize
from trainables.data.standard import STANDARD
from trainables.errors import suggestion
from trainables.settings import Settings

MAX_SIZE = 1024
_Side = Annotated[int, Field(ge=4, le=MAX_SIZE)]
Share = Annotated[float, Field(gt=0, lt=1)]

# Keys that describe how labels and groups are written, and so suit new data of the same origin.
_CONVENTIONS = (
    "columns",
    "encoding",
    "label_separator",
    "multilabel",
    "label_pattern",
    "group_pattern",
    "subfolders",
    "masks",
    "keep",
    "missing_files",
    "unlabelled",
)
# Keys that only decide which images, labels and groups are read. They may change on resuming,
# because the data's fingerprint shows whether that made a difference.
READING_KEYS = ("layout", "manifests", "images", "min_class_images", *_CONVENTIONS)


def _as_text(value: Any) -> Any:
    """YAML reads `2024` and `true` as a number and a flag, but names and cells are text."""
    return str(value) if isinstance(value, int | float) else value


def size_check(smallest: int, *words: str) -> BeforeValidator:
    """One message for a wrong size, where pydantic would give one for each of its forms."""

    def check(value: Any) -> Any:
        sides = value if isinstance(value, list | tuple) and len(value) == 2 else [value]
        if value in (None, *words) or all(each in range(smallest, MAX_SIZE + 1) for each in sides):
            return value
        forms = " or ".join(["a whole number", "[height, width]", *words])
        raise ValueError(
            f"should be {forms}, with sides of {smallest} to {MAX_SIZE} (got {value!r:.80})"
        )

    return BeforeValidator(check)


def _check_pattern(pattern: str) -> str:
    try:
        captures = re.compile(pattern).groups
    except re.error as error:
        raise ValueError(f"'{pattern}' is not a regular expression: {error}") from None
    if captures > 1:
        raise ValueError("put only the wanted part in (…), and write other brackets as (?:…)")
    return pattern


def _check_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, UnicodeError):
        raise ValueError(f"unknown encoding '{name}'. Name one such as cp1252 or gbk.") from None
    return name


Text = Annotated[str, BeforeValidator(_as_text)]
Pattern = Annotated[str, AfterValidator(_check_pattern)]
Encoding = Annotated[str, AfterValidator(_check_encoding)]


def as_list(value: str | list[str] | None) -> list[str]:
    """For keys that take one value or several."""
    return [value] if isinstance(value, str) else list(value or ())


class Columns(Settings):
    """A manifest's columns, where they do not have the usual names."""

    path: Text | None = None
    """The image's file or id."""
    label: Text | list[Text] | None = None
    """Its label or labels; or a list of columns of 1 and 0, one for each class."""
    split: Text | None = None
    """train, val or test; '' for no such column."""
    group: Text | None = None
    """What must stay on one side of every split: a patient, a part, a video; '' for none."""


class DataSpec(Settings):
    name: str | None = None
    """A standard data set."""
    path: str | None = None
    """Your own images: a folder, a manifest or an .npz file, relative to the study file."""
    size: Annotated[_Side | tuple[_Side, _Side] | None, size_check(4)] = None
    """What images are brought to, in pixels: a square's side, or `[height, width]`. Default: suits
    the data."""
    resize: Resize = "squash"
    """For images of another aspect ratio: stretch them, or keep it and add black borders."""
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
    layout: Literal["class-folders", "manifest", "file-names", "arrays"] | None = None
    """Where the labels are. Default: worked out from what `path` holds."""
    manifests: Text | list[Text] | None = None
    """The label files in the folder `path`. Default: those that list its images."""
    images: Text | list[Text] | None = None
    """The folders with a manifest's images, relative to the data's folder. Default: searched."""
    columns: Columns = Columns()
    """A manifest's `path`, `label`, `split` and `group` columns, if they have unusual names."""
    encoding: Encoding | None = None
    """A manifest's encoding, such as cp1252 or gbk. Default: UTF-8, or UTF-16 with its BOM."""
    label_separator: str | None = None
    """What parts several labels in a cell, in quotes; '' takes it as written. Default: ; or |."""
    multilabel: bool | None = None
    """Whether an image may have several labels. If false, those that do are left out."""
    label_pattern: Pattern | None = None
    """A regular expression that finds the label in a file's name, such as `'^([a-z]+)_'`."""
    group_pattern: Pattern | None = None
    """Likewise for the group. A pattern with a `/` is matched against the whole relative path."""
    subfolders: Literal["groups", "pooled"] = "groups"
    """Whether folders inside a class, or in a manifest's paths, are groups such as patients."""
    masks: Literal["drop", "keep"] | None = None
    """For files named as another image's mask. Default: left out if they look like masks."""
    keep: dict[str, Text | list[Text]] | None = None
    """Use only rows with these values, such as `{view: [PA, AP]}`. `label` works for folders."""
    min_class_images: int | None = Field(None, ge=1)
    """Leave out classes with fewer images than this."""
    missing_files: Literal["stop", "drop"] = "stop"
    """For rows whose image does not exist."""
    unlabelled: Literal["stop", "drop"] = "stop"
    """For images without a label."""
    share_pictures: bool = False
    """Let thumbnails of your own images go to a remote tracking server."""

    _borrowed: bool = PrivateAttr(False)
    _known_classes: tuple[str, ...] = PrivateAttr(())

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.name is None) == (self.path is None):
            raise ValueError("give either `name` (a standard data set) or `path` (your own)")
        if self.name is not None and self.name not in STANDARD:
            raise ValueError(f"unknown data set '{self.name}'. {suggestion(self.name, STANDARD)}")
        shares = [share for share in (self.test, self.validation) if isinstance(share, float)]
        if self.folds == 1 and sum(shares) >= 1:
            raise ValueError("`test` and `validation` leave no images to train on")
        return self

    @property
    def height_and_width(self) -> tuple[int, int] | None:
        return (self.size, self.size) if isinstance(self.size, int) else self.size

    @property
    def mirrorable(self) -> bool:
        """Whether a mirrored image may be shown to a model at all."""
        return self.name is None or STANDARD[self.name].mirrorable

    @property
    def borrowed(self) -> bool:
        """Whether this spec comes from `for_other`. If so, keys that do not fit are ignored."""
        return self._borrowed

    @property
    def known_classes(self) -> tuple[str, ...]:
        """For a borrowed spec, the classes of the data that it was written for."""
        return self._known_classes

    def for_other(self, path: str | os.PathLike[str], classes: Sequence[str] = ()) -> "DataSpec":
        """A spec that reads all of other data, in any layout, by this one's conventions."""
        kept = {key: getattr(self, key) for key in _CONVENTIONS}
        other = DataSpec(path=os.fspath(path), resize=self.resize, **kept)
        other._borrowed, other._known_classes = True, tuple(classes)
        return other
