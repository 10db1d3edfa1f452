"""The machine's cache of decoded images, weights, features and model code.

An entry is a folder that never changes once it exists. Its name, such as `images/3f2a…`, means
the same on every node, so jobs carry names and a node that lacks an entry copies it.

A process that has asked for an entry, by `path` or `ensure`, can rely on it until the process
ends. Other entries may be evicted whenever a new one is built.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from trainables.atomic import staged
from trainables.cache import eviction, holds
from trainables.cache.location import configured_root, data_root, read_only_root, root

__all__ = [
    "configured_root",
    "data_root",
    "ensure",
    "key",
    "make_room",
    "path",
    "read_only_root",
    "root",
]


def key(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, default=str, sort_keys=True).encode()).hexdigest()[:20]


def path(name: str) -> Path:
    """Where the entry is, or would be built. From now on it is safe from eviction."""
    own = _use(root(), name)
    read_only = read_only_root()
    if read_only is None or own.exists() or not os.access(found := _use(read_only, name), os.R_OK):
        return own
    if found.is_dir():
        return found
    with staged(own) as partial:  # unlike a folder, a lone file may be rewritten by its user
        shutil.copyfile(found, partial)
    return own


def ensure(name: str, build: Callable[[Path], object], wait: bool = True) -> Path:
    """The entry's folder. If it is missing, one process fills it by calling `build(folder)`.

    Without `wait`, it is still missing afterwards if another process is at work on it.
    """
    limit = eviction.limit_bytes()  # a wrong setting is reported before any work
    folder = path(name)
    if folder.exists():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with suppress(Timeout), FileLock(eviction.build_lock(folder), timeout=-1 if wait else 0):
        if not folder.exists():
            eviction.remove_partials(folder)
            with staged(folder) as partial:
                partial.mkdir()
                build(partial)
            eviction.trim(root(), limit)
    return folder


def make_room(size: int) -> None:
    """Evict ahead of a large build, so that its `size` bytes fit within the limit."""
    eviction.trim(root(), eviction.limit_bytes() - size)


def _use(cache: Path, name: str) -> Path:
    holds.hold(cache, name)
    with suppress(OSError):  # it is missing, or read-only
        os.utime(cache / name)  # eviction takes this for the time of its last use
    return cache / name
