"""A folder per class, with or without train, val and test above them."""

import os
import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from trainables.data.files import composed, entries, is_image, walk
from trainables.data.source import PART_NAMES, Listing, Part, Source
from trainables.errors import InputError, examples, listed


def class_folders(root: Path) -> Source:
    try:
        listing = _list(root)
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}") from None
    assert not isinstance(listing.images, np.ndarray)
    return Source(listing.images, lambda: listing, decodes=True, options=(root, listing.notes))


def _list(root: Path) -> Listing:
    found: list[tuple[str, str, Part]] = []  # file, class, part
    problems, others = [], []
    folders = _part_folders(root)
    loose = [each for folder in {root, *folders} for each in entries(folder) if not each.is_dir()]
    for entry in loose:
        if is_image(entry.path):
            problems.append(f"{entry.path}: not inside a class folder, so it has no label")
    for folder, part in folders.items():
        for entry in filter(os.DirEntry.is_dir, entries(folder)):
            name, before = composed(entry.name), len(found)
            for file in walk(entry.path):
                found.append((file, name, part)) if is_image(file) else others.append(file)
            if len(found) == before and part == Part.TRAIN:
                problems.append(f"{entry.path}: a class folder without images")
    if problems or not found:
        layout = f"{root} should hold a folder of images per class, or train, val and test that do"
        raise InputError(listed(layout, sorted(problems) or ["it holds no images"]))

    files, names, parts = zip(*found, strict=True)
    classes, labels = np.unique(names, return_inverse=True)
    start = len(str(root / "x")) - 1
    ids = [composed(file[start:]).replace(os.sep, "/") for file in files]
    skipped = f"{len(others)} file(s) are not images: {examples([o[start:] for o in others])}"
    notes = [composed(skipped)] if others else []
    return Listing(
        images=[Path(file) for file in files],
        labels=labels,
        classes=classes.tolist(),
        ids=ids,
        parts=np.array(parts),
        notes=notes + (_layout_notes(ids) if root in folders else []),
    )


def _layout_notes(ids: list[str]) -> list[str]:
    """The same folders inside every class folder may be the real classes, or a split."""
    inner = defaultdict(set)
    for name, *below, _ in (each.split("/") for each in ids):
        inner[name].update(below[:1])
    shared = sorted(set.intersection(*inner.values()))
    if len(inner) < 2 or len(shared) < 2:
        return []
    return [f"the classes are {examples(sorted(inner))}; each pools its folders {examples(shared)}"]


def _part_folders(root: Path) -> dict[Path, Part]:
    """`train` may also be a class, beside `bus` and `car`; then it holds no folders."""
    folders = [Path(entry) for entry in entries(root) if entry.is_dir()]
    parts = {f: PART_NAMES[f.name.lower()] for f in folders if f.name.lower() in PART_NAMES}
    parts = parts or _parts_by_word(folders)
    split = len(set(parts.values())) > 1
    nested = any(entry.is_dir() for folder in parts for entry in entries(folder))
    if not (nested or (split and len(parts) == len(folders))):
        return {root: Part.TRAIN}
    strays = [f.name for f in folders if f not in parts and any(map(is_image, walk(f)))]
    if strays:
        raise InputError(
            f"{root} has {examples([f.name for f in parts])} with class folders inside, but also "
            f"images in {examples(strays)}. Move those into train, val or test, or out of the way."
        )
    return parts


def _parts_by_word(folders: list[Path]) -> dict[Path, Part]:
    """`training_set` is a part beside `test_set`, but `train_station` alone is a class."""
    parts = {
        folder: PART_NAMES[word]
        for folder in folders
        for word in re.findall("[a-z]+", folder.name.lower())
        if word in PART_NAMES and any(map(is_image, walk(folder)))
    }
    kinds = set(parts.values())
    if 1 < len(kinds) < len(parts):
        raise InputError(
            f"which of {examples([folder.name for folder in parts])} in {folders[0].parent} hold "
            "the images to classify? Name those train, val and test, and move the others away."
        )
    return parts if len(kinds) > 1 else {}
