"""An .npz file of images and labels. Nothing in it is ever unpickled."""

import zipfile
import zlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from trainables.data.image_io import WHITE, check_range, to_bytes
from trainables.data.source import PART_NAMES, Layout, Listing, Part, Source
from trainables.errors import InputError, examples

_PAIRS = [("images", "labels"), ("x", "y")]
_PART_PAIRS = [("x_{}", "y_{}"), ("{}_x", "{}_y"), ("{}_images", "{}_labels")]
_PART_GROUPS = ("groups_{}", "{}_groups")
_CLASSES = ("classes", "class_names")


def archive(file: Path) -> Source:
    def read() -> Listing:
        try:
            if not zipfile.is_zipfile(file):
                raise ValueError("this is not an .npz archive")
            with np.load(file, allow_pickle=False) as arrays:
                names = {name.lower(): name for name in arrays.files}
                return _list(list(names), lambda name: arrays[names[name]])
        except (ValueError, OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            hint = ". Save plain numeric or text arrays." if "pickle" in str(error) else ""
            raise InputError(f"{file}: {error}{hint}") from None

    return Source([file], read, layout=Layout("arrays in an .npz file", {"layout": "arrays"}))


def _list(names: list[str], get: Callable[[str], np.ndarray]) -> Listing:
    """Build the listing from the archive's arrays. `get` loads one by its lower-case name."""
    found = {
        part: (images.format(word), labels.format(word))
        for word, part in PART_NAMES.items()
        for images, labels in _PART_PAIRS
        if images.format(word) in names
    }
    for pair in _PAIRS:
        if Part.TRAIN not in found and pair[0] in names:
            found[Part.TRAIN] = pair
    if not found or not all(labels in names for _, labels in found.values()):
        raise ValueError(
            "it should hold `images` and `labels`, or `x_train`, `y_train` and so on, but holds "
            + (", ".join(names) or "nothing")
        )
    parts = {part: (get(found[part][0]), get(found[part][1])) for part in sorted(found)}
    for part, (images, labels) in parts.items():
        if images.ndim not in (3, 4) or labels.ndim not in (1, 2) or not images.size:
            raise ValueError(f"images of shape {images.shape} with labels of shape {labels.shape}")
        if len(images) != len(labels):
            raise ValueError(
                f"`{found[part][0]}` has {len(images)} images for {len(labels)} labels"
            )
    listing = Listing.of_parts((), parts)
    given = next((get(name) for name in _CLASSES if name in names), None)
    labels, classes = _labels(listing.labels, None if given is None else given.astype(str).tolist())
    grouping = _group_names(names, {part: len(pair[1]) for part, pair in parts.items()})
    groups: list[str] = []
    for name, count in grouping:
        some = get(name).ravel().astype(str).tolist() if name else [""] * count
        if len(some) != count:
            raise ValueError(f"`{name}` has {len(some)} entries for {count} images")
        groups += some
    unused = sorted(set(names).difference(*found.values(), dict(grouping), _CLASSES))
    return replace(
        listing,
        images=_pixels(np.asarray(listing.images)),
        labels=labels,
        classes=classes,
        groups=groups,
        notes=[f"these arrays are not used: {examples(unused)}"] if unused else [],
    )


def _group_names(names: list[str], counts: dict[Part, int]) -> list[tuple[str, int]]:
    """The arrays of group names, each with the number of images that it must cover.

    There is one array for all images, or one for each part. A part without one has the name "".
    """
    if "groups" in names:
        return [("groups", sum(counts.values()))]
    by_part = {
        part: name
        for word, part in PART_NAMES.items()
        for pattern in _PART_GROUPS
        if (name := pattern.format(word)) in names
    }
    return [(by_part.get(part, ""), count) for part, count in counts.items()]


def _pixels(images: np.ndarray) -> np.ndarray:
    """(N, H, W, C) of uint8, or of uint16 if they need more bits."""
    if images.ndim == 3:
        images = images[..., None]
    elif images.shape[3] not in (1, 3, 4):
        if images.shape[1] not in (1, 3, 4):
            raise ValueError(f"images of shape {images.shape} have no axis of 1, 3 or 4 channels")
        images = images.transpose(0, 2, 3, 1)
    if images.dtype == np.uint8:
        return images
    if images.dtype.kind not in "buif":
        raise ValueError(f"the images are of type {images.dtype}, not numbers")
    darkest, brightest = images.min(), images.max()
    if images.dtype.kind == "f" and -1 <= darkest < 0 and brightest <= 1:
        return to_bytes((images + 1) / 2, 1)
    # Resized or standardised pixels overshoot 1 or 255 a little. Reading them as the next larger
    # range would make the images nearly black.
    if (1 < brightest < 16 or 255 < brightest < 320) and (images % 1).any():
        raise ValueError(
            f"pixels run from {darkest:g} to {brightest:g}. "
            "Scale or clip them to run from 0 to 1, or from 0 to 255."
        )
    if brightest > 255:
        check_range(images, WHITE)
        return np.rint(images).astype(np.uint16)
    return to_bytes(images, 1 if brightest <= 1 else 255)


def _labels(labels: np.ndarray, names: list[str] | None) -> tuple[np.ndarray, list[str]]:
    if labels.dtype.kind == "f" and not np.array_equal(labels, labels.round()):
        raise ValueError("the labels are not all whole numbers")
    labels = labels.astype(int if labels.dtype.kind in "buif" else str)
    if labels.ndim == 2 and labels.shape[1] > 1:
        if not np.isin(labels, (-1, 0, 1)).all():
            raise ValueError("labels with a column per class may hold only 1, 0 and -1 (unknown)")
        names = names or [str(number) for number in range(labels.shape[1])]
        if len(names) != labels.shape[1]:
            raise ValueError(f"there are {len(names)} class names for {labels.shape[1]} columns")
        one_hot = labels.min() == 0 and (labels.sum(1) == 1).all()
        return labels.argmax(1) if one_hot else labels, names
    values, numbers = np.unique(labels.ravel(), return_inverse=True)
    if names is None or labels.dtype.kind != "i":
        return numbers, [str(value) for value in values]
    if values[0] < 0 or values[-1] >= len(names):
        raise ValueError(
            f"labels run from {values[0]} to {values[-1]}, for {len(names)} class names"
        )
    return numbers, [names[value] for value in values]
