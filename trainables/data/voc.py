"""PASCAL VOC as multi-label data. A difficult label leaves the image out for that class only."""

from pathlib import Path

import numpy as np

from trainables.data.download import download
from trainables.data.source import Listing, Part, Source
from trainables.errors import UnavailableError

_PARTS = {"train": Part.TRAIN, "val": Part.VALIDATION, "test": Part.TEST}
_LABELS = {"1": 1, "-1": 0, "0": -1}  # present, absent, difficult
_PUBLISHER = "http://host.robots.ox.ac.uk/pascal/VOC/"


def voc2006(root: Path) -> Source:
    folder = root / "VOCdevkit" / "VOC2006"
    if not (folder / "PNGImages").is_dir():
        raise UnavailableError(
            "VOC 2006 has no automatic download. Get voc2006_trainval.tar and voc2006_test.tar "
            f"from {_PUBLISHER}voc2006/ and unpack them in {root}."
        )
    return _source(folder / "ImageSets", folder / "PNGImages", "png")


def voc2007(root: Path) -> Source:
    return _downloaded(root, "2007", ("trainval", "test"))


def voc2012(root: Path) -> Source:
    return _downloaded(root, "2012", ("trainval",))


def _downloaded(root: Path, year: str, sets: tuple[str, ...]) -> Source:
    def fetch() -> None:
        from torchvision.datasets import VOCDetection

        for image_set in sets:
            VOCDetection(root, year, image_set, download=True)

    folder = root / "VOCdevkit" / f"VOC{year}"
    lists = folder / "ImageSets" / "Main"
    remedy = f"Get the archives from {_PUBLISHER}voc{year}/ and unpack them in {root}."
    download(root, [folder / "JPEGImages", *(lists / f"{s}.txt" for s in sets)], fetch, remedy)
    return _source(lists, folder / "JPEGImages", "jpg")


def _source(lists: Path, images: Path, ending: str) -> Source:
    return Source.of_files(read_lists(lists, images, ending))


def read_lists(lists: Path, images: Path, ending: str) -> Listing:
    classes = sorted(file.name.removesuffix("_train.txt") for file in lists.glob("*_train.txt"))
    ids: list[str] = []
    labels: list[list[int]] = []
    parts: list[Part] = []
    for split, part in _PARTS.items():
        files = [lists / f"{name}_{split}.txt" for name in classes]
        if not files or not all(file.exists() for file in files):
            continue
        columns = [_labels(file) for file in files]
        rows = [[column[name] for column in columns] for name in columns[0]]
        if np.max(rows, initial=-1) == 1:  # an unreleased test list holds only zeros
            ids += columns[0]
            labels += rows
            parts += [part] * len(rows)
    if not ids:
        raise UnavailableError(f"{lists} has no lists such as cat_train.txt")
    files = [images / f"{name}.{ending}" for name in ids]
    return Listing(files, np.array(labels, np.int8), classes, ids, np.array(parts))


def _labels(file: Path) -> dict[str, int]:
    words = file.read_text(encoding="ascii").split()
    return {name: _LABELS[label] for name, label in zip(words[::2], words[1::2], strict=True)}
