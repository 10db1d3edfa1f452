"""An .npz file of images and labels. Nothing in it is ever unpickled."""

import zipfile
import zlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from trainables.data.decode import to_bytes
from trainables.data.source import PART_NAMES, Listing, Part, Source
from trainables.errors import InputError

_PAIRS = [("images", "labels"), ("x", "y")]
_PART_PAIRS = [("x_{}", "y_{}"), ("{}_x", "{}_y"), ("{}_images", "{}_labels")]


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

    return Source([file], read)


def _list(names: list[str], get: Callable[[str], np.ndarray]) -> Listing:
    found = {
        part: (images.format(word), labels.format(word))
        for word, part in PART_NAMES.items()
        for images, labels in _PART_PAIRS
        if images.format(word) in names
    }
    for pair in _PAIRS:
        if not found and pair[0] in names:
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
    given = next((get(n) for n in ("classes", "class_names") if n in names), None)
    labels, classes = _labels(listing.labels, None if given is None else given.astype(str).tolist())
    groups = get("groups").astype(str).tolist() if "groups" in names else None
    if groups is not None and len(groups) != len(labels):
        raise ValueError(f"`groups` has {len(groups)} entries for {len(labels)} images")
    pixels = _pixels(np.asarray(listing.images))
    return replace(listing, images=pixels, labels=labels, classes=classes, groups=groups)


def _pixels(images: np.ndarray) -> np.ndarray:
    """uint8 (N, H, W, C)."""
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
    if images.dtype.kind == "f" and -1 <= images.min() < 0 and images.max() <= 1:
        images = (images + 1) / 2
    brightest = images.max()
    return to_bytes(images, next((white for white in (1, 255) if brightest <= white), 65535))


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
