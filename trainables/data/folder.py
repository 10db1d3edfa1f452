"""A folder per class, with or without train, val and test; or labels in the files' names."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from trainables.data.files import LABEL_FILE_ENDINGS, entries, is_image, to_nfc, walk
from trainables.data.image_search import ANNOTATION_FOLDERS
from trainables.data.labels import in_name
from trainables.data.masks import MASK_WORDS, find_masks
from trainables.data.source import PART_NAMES, DroppableError, Layout, Part, part_named, words
from trainables.data.spec import DataSpec
from trainables.data.table import Table, make_rows
from trainables.errors import InputError, examples, listed

# Words for a folder that merely holds images, and names no class.
CONTAINER_WORDS = {"image", "images", "img", "imgs", "photos", "pictures", "jpeg", "jpg", "png"}
CONTAINER_WORDS |= {"batch", "data", "dataset", "files", "fold", "part"}
_DOCUMENTS = (*LABEL_FILE_ENDINGS, ".md", ".pdf", ".json", ".xml", ".xlsx", ".py", ".ipynb")
_PREVIEWS = 3  # loose images that a wrapper folder may have beside it, as for a README
_USUAL_PATTERNS = (
    r"^(\D+?)[-_. ]*\(?\d+\)?\.\w+$",
    r"^([^-_. ]+)[-_. ]",
    r"[-_. ]([^-_. ]+)\.\w+$",
)


@dataclass(slots=True)
class _Image:
    file: str
    part: Part
    folders: list[str]  # below its part's folder: the class, then any others


def class_folders(path: Path, spec: DataSpec) -> Table:
    root, notes = _unwrapped(path, spec.known_classes)
    parts = _part_folders(root, spec, notes)
    images = _images(root, parts, spec, notes)
    if not any(image.folders for image in images):
        raise _no_class_folders(root, images)
    inside = f" inside {to_nfc(root.relative_to(path).as_posix())}" if root != path else ""
    described = f"a folder per class{inside}"
    settings: dict[str, Any] = {"layout": "class-folders"}
    if root not in parts:
        described += f", under {examples([to_nfc(each.name) for each in parts])}"
    if spec.subfolders == "pooled":
        groups = [""] * len(images)
        if root in parts:
            notes += _pooling_notes(images)
    else:
        if root in parts and _take_inner_parts(images):
            described += ", each with its split inside"
        groups = _groups(images)
    if any(groups) and spec.group_pattern is None:
        described += "; each folder inside a class is a group"
        settings["subfolders"] = "groups"
    labels = [tuple(image.folders[:1]) for image in images]
    rows = _rows(root, images, label=labels, group=groups)
    no_label = "not inside a class folder, so it has no label"
    return Table(rows, Layout(described, settings), root, notes=notes, no_label=no_label)


def file_names(path: Path, spec: DataSpec) -> Table:
    """Every image below `path`; `data.label_pattern` gives their labels."""
    if spec.label_pattern is None:
        raise InputError("data.layout: file-names needs a data.label_pattern")
    notes: list[str] = []
    images = _images(path, {path: Part.TRAIN}, spec, notes)
    parts = [part_named("/".join(image.folders)) or Part.TRAIN for image in images]
    if len(set(parts)) > 1:
        for image, part in zip(images, parts, strict=True):
            image.part = part
    layout = Layout("labels in the files' names", {"layout": "file-names"})
    if spec.subfolders == "groups" and spec.group_pattern is None:
        groups = _groups_beside_names(images, spec.label_pattern)
    else:
        groups = [""] * len(images)
    no_label = "the name does not match data.label_pattern"
    return Table(_rows(path, images, group=groups), layout, path, notes=notes, no_label=no_label)


def _rows(root: Path, images: list[_Image], **columns: Any) -> pd.DataFrame:
    files, start = [image.file for image in images], len(str(root / "x")) - 1
    ids = [to_nfc(file[start:]) for file in files]
    splits = [image.part.name for image in images]
    return make_rows(len(ids), id=ids, file=files, split=splits, place=ids, **columns)


def _subfolders(folder: Path) -> list[Path]:
    return [Path(entry) for entry in entries(folder) if entry.is_dir()]


def _has_images(folder: Path) -> bool:
    return any(map(is_image, walk(folder)))


def _loose_images(folder: Path) -> list[str]:
    return [each.path for each in entries(folder) if not each.is_dir() and is_image(each.path)]


def _unwrapped(root: Path, classes: tuple[str, ...]) -> tuple[Path, list[str]]:
    """Descend through the wrapper folders that unpacking an archive leaves.

    Returns the real root, and notes on any images that were passed on the way.
    """
    folders = list(filter(_has_images, _subfolders(root)))
    beside = [each for each in folders if not MASK_WORDS.isdisjoint(words(each.name))]
    folders = [each for each in folders if each not in beside] if len(folders) > 1 else folders
    if len(folders) != 1 or folders[0].name.lower() in PART_NAMES:
        return root, []
    if to_nfc(folders[0].name) in classes:
        return root, []
    (inner,), loose = folders, _loose_images(root)
    beside = [each for each in beside if each != inner]
    if beside and not CONTAINER_WORDS.issuperset(words(inner.name)):
        return root, []  # beside a folder such as `bare`, `mask` is a class
    if max(len(loose), len(_loose_images(inner))) > _PREVIEWS:
        return root, []
    if not any(map(_has_images, _subfolders(inner))):
        return root, []
    found, notes = _unwrapped(inner, classes)
    if unused := [to_nfc(each.name) for each in (*beside, *map(Path, loose))]:
        notes.append(f"only {to_nfc(inner.name)} is read, and not {examples(unused)} beside it")
    return found, notes


def _images(root: Path, parts: dict[Path, Part], spec: DataSpec, notes: list[str]) -> list[_Image]:
    images, others, empty = [], [], []
    if root not in parts:
        images += [_Image(file, Part.TRAIN, []) for file in _loose_images(root)]
    for folder, part in parts.items():
        start = len(str(folder / "x")) - 1
        for entry in entries(folder):
            before, files = len(images), []
            for file in walk(entry.path) if entry.is_dir() else [entry.path]:
                if is_image(file):
                    images.append(_Image(file, part, to_nfc(file[start:]).split("/")[:-1]))
                elif entry.is_dir():
                    files.append(file)
            others += files
            is_class = entry.is_dir() and not _holds_documents(entry.name, files)
            if is_class and len(images) == before and part == Part.TRAIN:
                empty.append(f"{entry.path}: a class folder without images")
    if not images or (empty and spec.label_pattern is None and any(i.folders for i in images)):
        raise InputError(listed(_expected(root), empty if images else ["it holds no images"]))
    start = len(str(root / "x")) - 1
    if others:
        names = [to_nfc(file[start:]) for file in others]
        notes.append(f"{len(others)} file(s) are not images: {examples(names)}")
    classes = {image.file[start:]: "".join(image.folders[:1]) for image in images}
    if masks := find_masks(root, classes, spec.masks):
        names = sorted(map(to_nfc, masks))
        notes.append(f"{len(masks):,} mask(s) are left out (see data.masks): {examples(names)}")
    return [image for image in images if image.file[start:] not in masks]


def _holds_documents(name: str, files: list[str]) -> bool:
    """Whether a folder without images holds code or notes, rather than being an empty class."""
    documents = bool(files) and all(file.lower().endswith(_DOCUMENTS) for file in files)
    return documents or name.lower() in ANNOTATION_FOLDERS


def _expected(root: Path) -> str:
    return f"{root} should hold a folder of images per class, or a label file that lists them"


def _no_class_folders(root: Path, images: list[_Image]) -> InputError:
    names = [to_nfc(Path(image.file).name) for image in images]
    problems = [f"{name}: not inside a class folder, so it has no label" for name in names]
    return InputError(f"{listed(_expected(root), problems)}\n{pattern_advice(names)}")


def pattern_advice(names: list[str]) -> str:
    """Offers a pattern that would sort these files into a few classes, if a usual one does."""
    advice = "If the labels are in the files' names, give a data.label_pattern"
    for pattern in _USUAL_PATTERNS:
        labels = [in_name(pattern, name) for name in names]
        classes = sorted(set(labels) - {""})
        if 2 * labels.count("") < len(names) and 2 <= len(classes) <= len(names) / 3:
            return f"{advice}: `sweep init --label-pattern '{pattern}'` finds {examples(classes)}."
    return f"{advice}."


def _take_inner_parts(images: list[_Image]) -> bool:
    """If the split lies inside the classes, as in `cat/train`, set each image's part from it."""
    classed = [image for image in images if image.folders]
    parts = [PART_NAMES.get("".join(image.folders[1:2]).lower()) for image in classed]
    if None in parts or len(set(parts)) < 2:
        return False
    for image in classed:
        image.part = PART_NAMES[image.folders.pop(1).lower()]
    return True


def _groups(images: list[_Image]) -> list[str]:
    """Each image's group: the first folder inside its class. Equal names are one group."""
    by_class = defaultdict(list)
    for image in images:
        by_class[image.part, *image.folders[:1]].append(image)
    for members in by_class.values():
        # `cat/cat/` and `cat/images/` only wrap the whole class.
        while len(inner := {"".join(each.folders[1:2]) for each in members}) == 1:
            if not (name := inner.pop()) or not _is_wrapper(name, members[0].folders[0]):
                break
            for each in members:
                del each.folders[1]
    return ["".join(image.folders[1:2]) for image in images]


def _is_wrapper(name: str, label: str) -> bool:
    return name.casefold() == label.casefold() or name.lower() in CONTAINER_WORDS


def _groups_beside_names(images: list[_Image], pattern: str) -> list[str]:
    """With labels in the names, a folder is a group unless it is a split, wrapper or class."""
    shared = set.intersection(*(set(image.folders) for image in images))
    groups = []
    for image in images:
        label = in_name(pattern, "/".join([*image.folders, Path(image.file).name]))
        named = (each for each in image.folders if each not in shared and part_named(each) is None)
        groups.append(next((each for each in named if not _is_wrapper(each, label)), ""))
    return groups


def _pooling_notes(images: list[_Image]) -> list[str]:
    """Warn if all class folders hold the same subfolders: those may be the classes, or a split."""
    inner = defaultdict(set)
    for image in images:
        if image.folders:
            inner[image.folders[0]].update(image.folders[1:2])
    shared = sorted(set.intersection(*inner.values()))
    if len(inner) < 2 or len(shared) < 2:
        return []
    return [f"the classes are {examples(sorted(inner))}; each pools its folders {examples(shared)}"]


def _part_folders(root: Path, spec: DataSpec, notes: list[str]) -> dict[Path, Part]:
    """The train, val and test folders, or the root as TRAIN if the data has no split.

    A folder `train` without subfolders may be a class, beside `bus` and `car`.
    """
    folders = _subfolders(root)
    parts = {f: PART_NAMES[f.name.lower()] for f in folders if f.name.lower() in PART_NAMES}
    kinds = {part_named(folder.name) for folder in folders}
    if not parts or (None not in kinds and len(kinds) == len(folders)):  # `train` and `test1`
        parts = _parts_by_word(folders) or parts
    split = len(set(parts.values())) > 1
    if not (any(map(_subfolders, parts)) or (split and len(parts) == len(folders))):
        return {root: Part.TRAIN}
    if strays := [to_nfc(f.name) for f in folders if f not in parts and _has_images(f)]:
        if spec.unlabelled == "stop":
            raise DroppableError(
                f"{root} has {examples([f.name for f in parts])} with class folders inside, but "
                f"also images in {examples(strays)}. Move those into train, val or test, or leave "
                "them out with `data.unlabelled: drop`.",
                "unlabelled",
            )
        why = "as they are in no split (see data.unlabelled)"
        notes.append(f"the images in {examples(strays)} are left out, {why}")
    inside = [_subfolders(folder) for folder in parts]
    classes = {each.name for found in inside if len(found) > 1 for each in found}
    return {_without_inner_wrapper(folder, classes): part for folder, part in parts.items()}


def _without_inner_wrapper(folder: Path, classes: set[str]) -> Path:
    """Descend into a redundant inner folder, as in `train/train` or Keras's `test/images`."""
    inner = entries(folder)
    if len(inner) == 1 and inner[0].is_dir() and inner[0].name not in classes:
        name = inner[0].name
        if name == folder.name or name.lower() in CONTAINER_WORDS:
            return Path(inner[0])
    return folder


def _parts_by_word(folders: list[Path]) -> dict[Path, Part]:
    """Split folders with longer names, such as `training_set` and `test_set`.

    It takes two different parts, because `train_station` alone is a class.
    """
    parts = {
        folder: PART_NAMES[word]
        for folder in folders
        for word in re.findall("[a-z]+", folder.name.lower())
        if word in PART_NAMES and _has_images(folder)
    }
    kinds = set(parts.values())
    if 1 < len(kinds) < len(parts):
        raise InputError(
            f"which of {examples([folder.name for folder in parts])} in {folders[0].parent} hold "
            "the images to classify? Name those train, val and test, and move the others away."
        )
    return parts if len(kinds) > 1 else {}
