"""Decoded images and their labels, as entries of the cache.

A data set's entry holds its labels, and names the entry that holds its pixels. So the same images
under other labels, groups or names are not stored again.
"""

import functools
import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from trainables import cache
from trainables.data.source import GROUP_COLUMN_ADVICE, Listing, Part, Resize

_COLUMNS = ("labels", "ids", "digests", "checksums", "parts", "groups")


@dataclass(frozen=True)
class Shape:
    """A model's input shape and number of classes."""

    channels: int
    classes: int
    size: tuple[int, int]  # height, width


@dataclass(frozen=True, eq=False)
class Dataset:
    entry: str
    images: np.ndarray  # uint8 (N, H, W, C), mapped from disk, so processes share its memory
    labels: np.ndarray  # as in Listing
    classes: tuple[str, ...]
    ids: np.ndarray  # (N,) str
    digests: np.ndarray  # (N,) uint64 hashes of the decoded pixels
    checksums: np.ndarray  # (N,) uint64 hashes of the original files, so independent of data.size
    parts: np.ndarray  # (N,) of Part; all TRAIN where the data has no split of its own
    groups: np.ndarray  # (N,) str
    copies: np.ndarray  # (N,) int: the first row among each image's near-duplicates and itself
    fingerprint: str  # of the content, wherever the files lie
    notes: tuple[str, ...]
    white: int  # the value that was white in a 16-bit image
    # Grey uint8 (N, 32, 32), independent of data.size. None for a standard data set.
    thumbnails: np.ndarray | None = None
    resize: Resize = "squash"  # how the images were brought to their size

    @property
    def multilabel(self) -> bool:
        return self.labels.ndim == 2

    @property
    def has_named_groups(self) -> bool:
        return bool((self.groups != "").any())

    @property
    def has_unused_columns(self) -> bool:
        """Whether its label file gave no groups, but has other columns that might hold them."""
        return any(note.endswith(GROUP_COLUMN_ADVICE) for note in self.notes)

    @property
    def shape(self) -> Shape:
        _, height, width, channels = self.images.shape
        return Shape(channels, len(self.classes), (height, width))


def open_dataset(entry: str) -> Dataset:
    return _open(entry, cache.path(entry), cache.path(pixels_entry(entry)))


def pixels_entry(entry: str) -> str:
    """The cache entry with a data set's pixels. Any other kind of entry is returned unchanged."""
    if not entry.startswith("datasets/"):
        return entry
    return json.loads((cache.path(entry) / "about.json").read_bytes())["pixels"]


@functools.lru_cache(maxsize=4)
def _open(entry: str, folder: Path, pixels: Path) -> Dataset:
    about = json.loads((folder / "about.json").read_text(encoding="utf-8"))
    thumbnails = pixels / "thumbnails.npy"
    with np.load(folder / "index.npz") as index:
        return Dataset(
            entry=entry,
            images=_mapped(pixels / "images.npy"),
            thumbnails=_mapped(thumbnails) if thumbnails.exists() else None,
            classes=tuple(about["classes"]),
            fingerprint=about["fingerprint"],
            notes=tuple(about["notes"]),
            white=about["white"],
            resize=about.get("resize", "squash"),
            copies=index["copies"] if "copies" in index else np.arange(len(index["digests"])),
            **{name: index[name] for name in _COLUMNS},
        )


def _mapped(file: Path) -> np.ndarray:
    return np.load(file, mmap_mode="r").view(np.ndarray)


def digest(content: np.ndarray | bytes) -> int:
    return int.from_bytes(hashlib.sha256(bytes(content)).digest()[:8])


def write_index(
    folder: Path,
    listing: Listing,
    white: int,
    digests: np.ndarray,
    checksums: np.ndarray,
    copies: np.ndarray | None = None,
    pixels: str | None = None,
    resize: Resize = "squash",
) -> None:
    """Write a data set's labels and metadata.

    `pixels` is the cache entry with the images. Without `copies`, no image has a near-duplicate.
    """
    count = len(digests)
    content = {
        "labels": listing.labels.astype(np.int8 if listing.labels.ndim == 2 else np.int64),
        "digests": digests,
        "parts": np.full(count, Part.TRAIN if listing.parts is None else listing.parts, np.int8),
        "groups": np.array([""] * count if listing.groups is None else listing.groups),
    }
    hashed = hashlib.sha256(json.dumps(list(listing.classes)).encode())
    for array in content.values():
        hashed.update(array.tobytes())
    content |= {"ids": np.array(listing.ids), "checksums": checksums}  # not in the fingerprint
    if copies is not None:
        content["copies"] = copies
    # No `allow_pickle`: NumPy before 2.2 would store that as one more array.
    np.savez(folder / "index.npz", **content)  # type: ignore[arg-type]
    about = {
        "classes": list(listing.classes),
        "fingerprint": hashed.hexdigest()[:20],
        "notes": list(listing.notes),
        "pixels": pixels,
        "white": white,
        "resize": resize,
    }
    (folder / "about.json").write_text(json.dumps(about), encoding="utf-8")
