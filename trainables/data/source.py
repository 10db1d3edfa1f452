"""The types that every data reader returns."""

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import Any, Literal

import numpy as np

from trainables.errors import InputError

# How an image is brought to a size of another aspect ratio.
Resize = Literal["squash", "pad"]

# Called with (done, total) while images are decoded.
Progress = Callable[[int, int], None]

# Ends the note on a label file's unused columns. `Dataset.has_unused_columns` looks for it.
GROUP_COLUMN_ADVICE = "If one says which images belong together, name it as data.columns.group"


def ignore_progress(done: int, total: int) -> None:
    pass


class Part(IntEnum):
    """Where the data's own split puts an image."""

    TRAIN = 0
    VALIDATION = 1
    TEST = 2


PART_NAMES = {
    **dict.fromkeys(("train", "training"), Part.TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "dev"), Part.VALIDATION),
    **dict.fromkeys(("test", "testing"), Part.TEST),
}


@functools.lru_cache(maxsize=4096)
def words(name: str) -> tuple[str, ...]:
    """`trainLabels_v2.csv` has the words train, labels, v and csv."""
    return tuple(word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name))


@functools.lru_cache(maxsize=4096)
def part_named(path: str) -> Part | None:
    """The part that a path names, as `train_images` does. The innermost unambiguous name counts."""
    for name in reversed(path.split("/")):
        if len(parts := {PART_NAMES[word] for word in words(name) if word in PART_NAMES}) == 1:
            return parts.pop()
    return None


class DroppableError(InputError):
    """Some images cannot be used, and setting `data.<key>` to drop would leave them out."""

    def __init__(self, message: str, key: str = "", expected: bool = False) -> None:
        super().__init__(message)
        self.key = key
        self.expected = expected  # true if dropping is normal, as for unlabelled test images


@dataclass(frozen=True)
class Layout:
    """The detected layout of the data."""

    description: str = ""
    settings: dict[str, Any] = field(default_factory=dict)  # the `data` keys that select it


@dataclass(frozen=True)
class Listing:
    """A data set's images and labels, before decoding."""

    images: np.ndarray | Sequence[Path]  # uint8 or uint16 (N, H, W, 1, 3 or 4), or files to decode
    labels: np.ndarray  # (N,) class numbers, or (N, K) of 1, 0 and -1 (left out for that class)
    classes: Sequence[str]
    ids: Sequence[str]
    parts: np.ndarray | None = None  # (N,) of Part
    groups: Sequence[str] | None = None  # "" for an image in no group
    notes: Sequence[str] = ()  # what the user should know about how it was read

    @classmethod
    def of_parts(
        cls, classes: Sequence[str], parts: dict[Part, tuple[np.ndarray, np.ndarray]]
    ) -> "Listing":
        """From (images, labels) arrays per part; an image's id is its part and position."""
        sizes = {part: len(labels) for part, (_, labels) in parts.items()}
        return cls(
            images=np.concatenate([images for images, _ in parts.values()]),
            labels=np.concatenate([labels for _, labels in parts.values()]),
            classes=classes,
            ids=[f"{part.name.lower()}/{i}" for part, size in sizes.items() for i in range(size)],
            parts=np.repeat(list(sizes), list(sizes.values())),
        )


@dataclass(frozen=True)
class Source:
    """A data set's files, from which its cache key is made, and the function that reads them."""

    files: Sequence[Path]  # the listing's images, or the files that hold its arrays
    read: Callable[[], Listing]
    decodes: bool = False  # whether the listing holds files rather than arrays
    layout: Layout = field(default_factory=Layout)

    @classmethod
    def of_files(cls, listing: Listing, layout: Layout | None = None) -> "Source":
        return cls(list(listing.images), lambda: listing, True, layout or Layout())
