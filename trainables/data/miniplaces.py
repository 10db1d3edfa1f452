"""MiniPlaces: 100 scenes. Its test images are unlabelled, so val is the held-out part."""

from pathlib import Path

import numpy as np

from trainables.data.source import Listing, Part, Source
from trainables.errors import UnavailableError


def miniplaces(root: Path) -> Source:
    folder = root / "miniplaces"
    lists = {Part.TRAIN: folder / "train.txt", Part.VALIDATION: folder / "val.txt"}
    texts = [folder / "categories.txt", *lists.values()]
    images = folder / "images" if (folder / "images").is_dir() else folder
    if not all(each.exists() for each in (*texts, images / "train", images / "val")):
        raise UnavailableError(
            "MiniPlaces has no automatic download. From https://github.com/CSAILVision/miniplaces "
            f"put train/, val/, train.txt, val.txt and categories.txt in {folder}."
        )
    rows = [(*pair, part) for part, file in lists.items() for pair in _pairs(file)]
    ids, labels, parts = zip(*rows, strict=True)
    names = [name for name, _ in sorted(_pairs(texts[0]), key=lambda pair: pair[1])]
    listing = Listing(
        images=[images / name for name in ids],
        labels=np.array(labels),
        classes=[name.split("/", 2)[-1] for name in names],  # "/a/abbey"
        ids=ids,
        parts=np.array(parts),
    )
    return Source.of_files(listing)


def _pairs(file: Path) -> list[tuple[str, int]]:
    words = file.read_text(encoding="utf-8").split()
    return list(zip(words[::2], map(int, words[1::2]), strict=True))
