"""Small data sets on disk, and what the readers make of them."""

import io
import zlib
from pathlib import Path

import numpy as np
from PIL import Image

from trainables.data.layouts import open_source
from trainables.data.spec import DataSpec


def picture(name):
    """Noise that differs for each name."""
    random = np.random.default_rng(zlib.crc32(str(name).encode(errors="replace")))
    return Image.fromarray(random.integers(0, 256, (8, 8, 3), np.uint8))


def png(name):
    picture(name).save(content := io.BytesIO(), "PNG")
    return content.getvalue()


def make(root, *images, **texts):
    """Writes the images, and text files given as `**{"train.csv": "…"}`."""
    for name in (*images, *texts):
        Path(root, name).parent.mkdir(parents=True, exist_ok=True)
    for name in images:
        picture(name).save(Path(root, name))
    for name, text in texts.items():
        Path(root, name).write_text(text, encoding="utf-8")
    return Path(root)


def read(path, **keys):
    """The listing, which the keys that `init` would write must give as well."""
    source = open_source(DataSpec(path=str(path), **keys))
    listing = source.read()
    again = open_source(DataSpec(path=str(path), **keys | source.layout.settings)).read()
    assert (rows(again), again.images) == (rows(listing), listing.images)
    return listing


def labels(listing):
    """By id; several are joined by `+`."""
    classes = np.array(listing.classes)
    names = [
        "+".join(classes[label == 1]) if listing.labels.ndim == 2 else str(classes[label])
        for label in listing.labels
    ]
    return dict(zip(listing.ids, names, strict=True))


def rows(listing):
    """(id, label, part, group) for each image."""
    groups = listing.groups or [""] * len(listing.ids)
    parts = listing.parts.tolist()
    return list(zip(listing.ids, labels(listing).values(), parts, groups, strict=True))
