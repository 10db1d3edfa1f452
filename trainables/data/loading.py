"""From a study's `data` section to a Dataset, decoding only what is not cached."""

import functools
import hashlib
import math
import shutil
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from trainables import cache
from trainables.cache.digests import check_unchanged, content_key
from trainables.data.dataset import Dataset, digest, open_dataset, pixels_entry, write_index
from trainables.data.hot_pixels import WHITE, choose_white, peak_of
from trainables.data.image_io import (
    THUMBNAIL,
    Batch,
    Size,
    array_thumbnail,
    conform_array,
    decode_files,
    deep_to_bytes,
    read_headers,
)
from trainables.data.layouts import open_source
from trainables.data.source import Listing, Progress, Resize, ignore_progress
from trainables.data.spec import MAX_SIZE, DataSpec
from trainables.errors import InputError

_FORMAT = 6  # of a cache entry; raise it when decoding gives other pixels or near-duplicates
_ARRAY_ROWS = 1000
# Below this, warn. 12-bit colour in a 16-bit file is this dark, as Pillow keeps the upper 8 bits.
_DARK = 16


@dataclass(frozen=True)
class Fit:
    """The size, channels and white level to decode to. A None is inferred from the images."""

    size: Size | None = None
    channels: int | None = None
    white: int | None = None  # the value that is white in a 16-bit image
    largest: int = 64  # without `size`, larger files are reduced to this side length


@dataclass(frozen=True)
class _Plan:
    """A Fit with every value decided, and the study's `data.resize`."""

    size: Size
    channels: int
    white: int
    resize: Resize
    notes: list[str]


def load_dataset(spec: DataSpec, progress: Progress = ignore_progress, fit: Fit = Fit()) -> Dataset:
    if spec.size is not None:
        fit = Fit(spec.height_and_width, fit.channels, fit.white)
    loader = _Loader(spec, fit, progress)
    entry = loader.entry()
    cache.ensure(entry, loader.write_labels)
    cache.ensure(pixels_entry(entry), loader.write_pixels)  # the pixels may have been evicted
    return open_dataset(entry)


class _Loader:
    """Builds a data set's two cache entries, labels and pixels, keyed by content, not path."""

    def __init__(self, spec: DataSpec, fit: Fit, progress: Progress) -> None:
        self.source, self.fit, self.progress = open_source(spec), fit, progress
        self.name, self.resize = spec.name, spec.resize
        # For cache keys. The default adds nothing, so entries from before this key stay valid.
        self.resize_key = [] if spec.resize == "squash" else [spec.resize]
        # Only a user's own data is searched for near-duplicates: standard data keeps its splits.
        self.own = spec.name is None
        self.place = spec.name or Path(spec.path or "").resolve()
        self.content = content_key(self.source.files, self.place)

    @functools.cached_property
    def listing(self) -> Listing:
        return self.source.read()

    @functools.cached_property
    def plan(self) -> _Plan:
        return _plan(self.listing.images, self.fit, self.resize)

    def entry(self) -> str:
        parts: list[object] = [self.fit.size, self.fit.channels, self.fit.white, *self.resize_key]
        # Array data needs neither: it keeps its size, and its files' hash covers its labels.
        if self.source.decodes:
            parts += [self.fit.largest, _listing_key(self.listing)]
        return f"datasets/{cache.key(_FORMAT, self.name, self.content, parts)}"

    def write_labels(self, folder: Path) -> None:
        plan, listing = self.plan, self.listing
        form = plan.size, plan.channels, plan.white, *self.resize_key
        entry = f"images/{cache.key(_FORMAT, self.name, self.content, form)}"
        pixels = cache.ensure(entry, self.write_pixels)
        with np.load(pixels / "summary.npz") as stored:
            digests, checksums = stored["digests"], stored["checksums"]
            brightest = int(stored["brightest"])
        copies, look_alikes = _copies(pixels / "thumbnails.npy", listing) if self.own else (None, 0)
        notes = [*listing.notes, *plan.notes, *_pixel_notes(brightest, look_alikes)]
        listing = replace(listing, notes=notes)
        write_index(folder, listing, plan.white, digests, checksums, copies, entry, plan.resize)
        check_unchanged(self.source.files, self.place, self.content)

    def write_pixels(self, folder: Path) -> None:
        _make_room(folder, len(self.listing.ids), self.plan)
        digests, checksums, brightest = _write_pixels(
            folder, self.listing, self.plan, self.own, self.progress
        )
        np.savez(folder / "summary.npz", digests=digests, checksums=checksums, brightest=brightest)
        check_unchanged(self.source.files, self.place, self.content)


def _listing_key(listing: Listing) -> str:
    """A hash of everything in a listing but the images."""
    arrays = [each for each in (listing.labels, listing.parts) if each is not None]
    numbers = [(each.shape, each.dtype.str, digest(each.tobytes())) for each in arrays]
    texts = listing.classes, listing.ids, listing.groups, listing.notes
    return cache.key(numbers, [None if each is None else list(each) for each in texts])


def _pixel_notes(brightest: int, look_alikes: int) -> Iterator[str]:
    if brightest < _DARK:
        yield f"no pixel is brighter than {brightest} of 255; scale the images up"
    if look_alikes:
        yield (
            f"{look_alikes:,} images look almost the same as the rest of their class, "
            "so copies among them are found only if their pixels are equal"
        )


def _plan(images: np.ndarray | Sequence[Path], fit: Fit, resize: Resize) -> _Plan:
    if isinstance(images, np.ndarray):
        size = fit.size or natural_size([(images.shape[1], images.shape[2])], MAX_SIZE)
        channels = fit.channels or min(images.shape[3], 3)
        peaks = [] if fit.white or images.dtype == np.uint8 else list(map(peak_of, images))
    else:
        headers = [] if fit.size and fit.channels and fit.white else read_headers(images)
        size = fit.size or natural_size([header.size for header in headers], fit.largest)
        channels = fit.channels or (1 if all(header.grey for header in headers) else 3)
        peaks = [header.peak for header in headers if header.peak is not None]
    if fit.white:
        return _Plan(size, channels, fit.white, resize, [])
    white, hot = choose_white(peaks)
    note = f"no 16-bit value exceeds {white}, so that is taken for white"
    if hot:
        note = f"apart from hot pixels in {hot:,} image(s), which are clipped, {note}"
    return _Plan(size, channels, white, resize, [] if white == WHITE else [note])


def _make_room(folder: Path, count: int, plan: _Plan) -> None:
    height, width = plan.size
    needed = count * (height * width * plan.channels + THUMBNAIL**2)
    cache.make_room(needed)
    if needed > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"{count:,} images of {height}×{width} need {needed / 1e9:.1f} GB, but "
            f"{cache.root()} has {free / 1e9:.1f} GB free. Lower data.size, or set SWEEP_CACHE."
        )


def _write_pixels(
    folder: Path, listing: Listing, plan: _Plan, thumbnails: bool, progress: Progress
) -> tuple[np.ndarray, np.ndarray, int]:
    """Digests, checksums and the brightest pixel. Streams to the disk, so memory does not grow."""
    count, brightest = len(listing.ids), 0
    digests: list[int] = []
    checksums: list[int] = []
    images, small = folder / "images.npy", folder / "thumbnails.npy"
    _start_array(images, (count, *plan.size, plan.channels))
    if thumbnails:
        _start_array(small, (count, THUMBNAIL, THUMBNAIL))
    for batch in _batches(listing.images, plan, thumbnails):
        _append(images, batch.pixels)
        if thumbnails:
            _append(small, batch.thumbnails)
        digests += map(digest, batch.pixels)
        checksums += batch.checksums
        brightest = max(brightest, int(batch.pixels.max()))
        progress(len(digests), count)
    return np.array(digests, np.uint64), np.array(checksums, np.uint64), brightest


def _start_array(path: Path, shape: tuple[int, ...]) -> None:
    with path.open("wb") as file:
        header = {"descr": "|u1", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)


def _append(path: Path, rows: np.ndarray) -> None:
    with path.open("ab") as file:
        file.write(rows.tobytes())


def _batches(images: np.ndarray | Sequence[Path], plan: _Plan, thumbnails: bool) -> Iterator[Batch]:
    if not isinstance(images, np.ndarray):
        return decode_files(images, plan.size, plan.channels, plan.white, plan.resize, thumbnails)
    parts = (images[at : at + _ARRAY_ROWS] for at in range(0, len(images), _ARRAY_ROWS))
    return (_conformed(part, plan, thumbnails) for part in parts)


def _conformed(images: np.ndarray, plan: _Plan, thumbnails: bool) -> Batch:
    small = np.array([array_thumbnail(each) for each in images] if thumbnails else [], np.uint8)
    images = images if images.dtype == np.uint8 else deep_to_bytes(images, plan.white)
    images = np.ascontiguousarray(images)
    pixels = np.stack(
        [conform_array(each, plan.size, plan.channels, plan.resize) for each in images]
    )
    return Batch(pixels, [digest(each) for each in images], small)


def _copies(thumbnails: Path, listing: Listing) -> tuple[np.ndarray, int]:
    """`find_copies`, cached in an entry of its own so that all decoded sizes share the result."""

    def search(folder: Path) -> None:
        from trainables.data.near_duplicates import find_copies  # SciPy is slow to import

        found = find_copies(np.load(thumbnails, mmap_mode="r"), listing.ids, listing.labels)
        np.savez(folder / "copies.npz", copies=found[0], look_alikes=found[1])

    with thumbnails.open("rb") as file:
        content = hashlib.file_digest(file, "sha256").hexdigest()
    key = cache.key(_FORMAT, content, list(listing.ids), digest(listing.labels.tobytes()))
    with np.load(cache.ensure(f"copies/{key}", search) / "copies.npz") as stored:
        return stored["copies"], int(stored["look_alikes"])


def natural_size(sizes: list[Size], largest: int) -> Size:
    """The images' common size, if within `largest`, or else a square of their median area."""
    if len(set(sizes)) == 1 and max(sizes[0]) <= largest:
        return sizes[0]
    side = min(statistics.median_low([math.isqrt(h * w) for h, w in sizes] or [1]), largest)
    return side, side
