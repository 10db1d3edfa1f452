"""Telling segmentation masks from the images that they lie beside."""

import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from trainables.data.files import without_ending
from trainables.data.image_io import UNREADABLE, open_image
from trainables.data.source import words
from trainables.errors import InputError, examples

MASK_WORDS = {"mask", "masks", "segmentation", "segmentations", "trimap", "trimaps"}
MASK_WORDS |= {"gt", "groundtruth", "truth"}
_WORD = "|".join(sorted({*MASK_WORDS, "seg"}, key=len, reverse=True))
_MARK = re.compile(rf"[-_. ](?:{_WORD})(?:[-_ ]?\d+)?$|^(?:{_WORD})[-_. ]", re.IGNORECASE)
_SAMPLE = 7
_LOSSLESS = (".png", ".bmp", ".gif", ".tif", ".tiff")


def find_masks(root: Path, classes: Mapping[str, str], choice: str | None) -> set[str]:
    """The paths that are masks, such as `7_mask.png`, `masks/7.png` or `7.png` beside `7.jpg`.

    `classes` maps each image's path to its class, and `choice` is `data.masks`. Photos of face
    masks have such names too, so without a choice the pixels decide.
    """
    if choice == "keep":
        return set()
    return _named_masks(root, classes, choice) | _unnamed_masks(root, classes, choice)


def _unnamed_masks(root: Path, classes: Mapping[str, str], choice: str | None) -> set[str]:
    """Masks such as `7.png` beside `7.jpg`. It takes several, as names also match by chance."""
    lossless = {without_ending(path): path for path in classes if path.lower().endswith(_LOSSLESS)}
    photos = [path for path in classes if path.lower().endswith((".jpg", ".jpeg")) and lossless]
    twins = ((lossless.get(without_ending(path)), path) for path in photos)
    originals = {twin: path for twin, path in twins if twin is not None}
    if choice == "drop" or (len(originals) >= _SAMPLE and _look_like_masks(root, originals)):
        return set(originals)
    return set()


def _named_masks(root: Path, classes: Mapping[str, str], choice: str | None) -> set[str]:
    if not re.search(_WORD, "\n".join(classes).lower()):
        return set()
    marked = set(filter(_is_marked, classes))
    by_name = defaultdict(list)
    for path in sorted(classes.keys() - marked):
        by_name[_stem(path)].append(path)
    originals = {path: by_name.get(_MARK.sub("", _stem(path)), []) for path in sorted(marked)}
    suspects = [path for path in originals if originals[path]]
    if not suspects or choice == "drop":
        return set(suspects)
    if _look_like_masks(root, {path: originals[path][0] for path in suspects}):
        return set(suspects)
    # Files that share no class with their supposed originals are an ordinary class.
    if mixed := [path for path in suspects if classes[path] in map(classes.get, originals[path])]:
        raise InputError(
            f"{len(mixed):,} file(s) in {root} are named as other images' masks, but their pixels "
            f"leave doubt: {examples(mixed)}. Set data.masks to drop or keep."
        )
    return set()


def _look_like_masks(root: Path, originals: Mapping[str, str]) -> bool:
    """Whether most of a sample are flat, where the images that they belong to are not."""
    sample = list(originals)[:: len(originals) // _SAMPLE + 1]
    flatter = [_is_flat(root / path) and not _is_flat(root / originals[path]) for path in sample]
    return 2 * sum(flatter) > len(sample)


def _stem(path: str) -> str:
    return without_ending(path.rpartition("/")[2])


def _is_marked(path: str) -> bool:
    folder = path.rpartition("/")[0]
    return _MARK.search(_stem(path)) is not None or not MASK_WORDS.isdisjoint(words(folder))


def _is_flat(file: Path) -> bool:
    """Whether a few grey levels fill the picture, allowing for blurred or compressed edges."""
    try:
        with open_image(file) as image:
            levels = np.bincount(np.asarray(image.convert("L")).ravel() // 8)
    except UNREADABLE:
        return False
    return bool(np.sort(levels)[-4:].sum() >= 0.9 * levels.sum())
