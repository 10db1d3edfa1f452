"""From a study's `data` section to a Dataset, decoding only what is not cached."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from pkgutil import resolve_name

import numpy as np

from trainables import cache
from trainables.data.dataset import Dataset, digest, open_dataset, write_index
from trainables.data.decode import conform_array, decode
from trainables.data.published import PUBLISHED
from trainables.data.source import Listing, Progress, Source
from trainables.data.spec import DataSpec

_FORMAT = 1  # of a cache entry; raise it when decoding gives other pixels


def load_dataset(spec: DataSpec, progress: Progress = lambda done, total: None) -> Dataset:
    source = _source(spec)
    size = spec.size or source.size
    stats = [(file, (stat := file.stat()).st_size, stat.st_mtime_ns) for file in source.files]
    entry = f"images/{cache.key(_FORMAT, spec.name, size, source.options, stats)}"
    cache.ensure(entry, lambda folder: _write(folder, source.read(), size, progress))
    return open_dataset(entry)


def _source(spec: DataSpec) -> Source:
    assert spec.name is not None
    return resolve_name(PUBLISHED[spec.name].reader)(cache.data_root())


def _write(folder: Path, listing: Listing, side: int | None, progress: Progress) -> None:
    images = listing.images
    if side is not None:
        size = (side, side)
        with ThreadPoolExecutor() as pool:
            if isinstance(images, np.ndarray):
                channels = images.shape[3]
                decoded = pool.map(lambda each: conform_array(each, size, channels), images)
            else:
                decoded = pool.map(lambda file: decode(file, size, 3), images)
            images = np.stack(list(decoded))
    np.save(folder / "images.npy", np.ascontiguousarray(images))
    write_index(folder, listing, np.array([digest(each) for each in images], np.uint64))
