"""From a study's `data` section to a Dataset, decoding only what is not cached."""

import math
import shutil
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from trainables import cache
from trainables.data.dataset import Dataset, digest, open_dataset, write_index
from trainables.data.decode import WHITE, Size, conform_array, deep_to_bytes, white_for
from trainables.data.decoding import Batch, decode_files, read_headers
from trainables.data.layouts import open_source
from trainables.data.source import Listing, Progress, Source, unwatched
from trainables.data.spec import MAX_SIZE, DataSpec
from trainables.errors import InputError

_FORMAT = 4  # of a cache entry; raise it when decoding gives other pixels
_ARRAY_ROWS = 1000
_DARK = 16  # as 12-bit colour is in a 16-bit file, of which Pillow keeps the upper 8


@dataclass(frozen=True)
class Fit:
    """What images are brought to. Whatever is left open follows the images."""

    size: Size | None = None
    channels: int | None = None
    white: int | None = None  # the value that is white in a 16-bit image
    largest: int = 64  # the side that files are reduced to, if they are larger and `size` is open


def load_dataset(spec: DataSpec, progress: Progress = unwatched, fit: Fit = Fit()) -> Dataset:
    source = open_source(spec)
    if spec.size is not None:
        fit = Fit((spec.size, spec.size), fit.channels, fit.white)
    # The publishers' arrays keep their size, so every model shares one entry.
    stated = fit.size, fit.channels, fit.white, fit.largest if source.decodes else None
    entry = f"images/{cache.key(_FORMAT, spec.name, stated, source.options, _stats(source))}"
    cache.ensure(entry, lambda folder: _write(folder, source.read(), fit, progress))
    return open_dataset(entry)


def _stats(source: Source) -> list[object]:
    stats: list[object] = []
    for file in source.files:
        try:
            stat = file.stat()
            stats.append((str(file), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
        except OSError:  # decoding will list it, with all the others
            stats.append(str(file))
    return stats


def _write(folder: Path, listing: Listing, fit: Fit, progress: Progress) -> None:
    """Streams to the disk, so memory does not grow with the number of images."""
    count, (size, channels, white, batches) = len(listing.ids), _decoded(listing, fit)
    shape = (count, *size, channels)
    if math.prod(shape) > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"{count:,} images of {size[0]}×{size[1]} need {math.prod(shape) / 1e9:.1f} GB, but "
            f"{cache.root()} has {free / 1e9:.1f} GB free. Lower data.size, or set SWEEP_CACHE."
        )
    digests: list[int] = []
    checksums: list[int] = []
    brightest = 0
    with (folder / "images.npy").open("wb") as file:
        header = {"descr": "|u1", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        for batch in batches:
            file.write(batch.pixels.tobytes())
            digests += map(digest, batch.pixels)
            checksums += batch.checksums
            brightest = max(brightest, int(batch.pixels.max()))
            progress(len(digests), count)
    notes = list(listing.notes)
    if fit.white is None and white != WHITE:
        notes.append(f"no 16-bit value exceeds {white}, so that is taken for white")
    if brightest < _DARK:
        notes.append(f"no pixel is brighter than {brightest} of 255; scale the images up")
    listing = replace(listing, notes=notes)
    write_index(folder, listing, white, *np.array([digests, checksums], np.uint64))


def _decoded(listing: Listing, fit: Fit) -> tuple[Size, int, int, Iterator[Batch]]:
    images = listing.images
    if isinstance(images, np.ndarray):
        size = fit.size or natural_size([(images.shape[1], images.shape[2])], MAX_SIZE)
        channels = fit.channels or min(images.shape[3], 3)
        white = fit.white or (WHITE if images.dtype == np.uint8 else white_for(images.max()))
        parts = (images[at : at + _ARRAY_ROWS] for at in range(0, len(images), _ARRAY_ROWS))
        return size, channels, white, (_conformed(part, size, channels, white) for part in parts)

    headers = [] if fit.size and fit.channels and fit.white else read_headers(images)
    size = fit.size or natural_size([header.size for header in headers], fit.largest)
    channels = fit.channels or (1 if all(header.grey for header in headers) else 3)
    deep = [header.brightest for header in headers if header.brightest is not None]
    white = fit.white or white_for(max(deep, default=WHITE))
    return size, channels, white, decode_files(images, size, channels, white)


def _conformed(images: np.ndarray, size: Size, channels: int, white: int) -> Batch:
    images = images if images.dtype == np.uint8 else deep_to_bytes(images, white)
    images = np.ascontiguousarray(images)
    pixels = np.stack([conform_array(each, size, channels) for each in images])
    return Batch(pixels, [digest(each) for each in images])


def natural_size(sizes: list[Size], largest: int) -> Size:
    """The images' own if they share one; otherwise a square of their typical area."""
    if len(set(sizes)) == 1 and max(sizes[0]) <= largest:
        return sizes[0]
    side = min(statistics.median_low([math.isqrt(h * w) for h, w in sizes] or [1]), largest)
    return side, side
