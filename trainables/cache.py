"""The machine's cache of decoded images, weights, features and model code.

An entry is a folder that never changes once it exists. Its name, such as `images/3f2a…`, means
the same on every node, so jobs carry names and a node that lacks an entry copies it.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout
from platformdirs import user_cache_path


def root() -> Path:
    return Path(os.environ.get("SWEEP_CACHE") or user_cache_path("sweep")).expanduser().resolve()


def data_root() -> Path:
    """Where published data sets lie, in torchvision's layout."""
    return Path(os.environ.get("SWEEP_DATA") or root() / "data").expanduser().resolve()


def key(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, default=str, sort_keys=True).encode()).hexdigest()[:20]


def path(name: str) -> Path:
    return root() / name


def ensure(name: str, build: Callable[[Path], object], wait: bool = True) -> Path:
    """The entry's folder. If it is missing, one process fills it by calling `build(folder)`.

    Without `wait`, it is still missing afterwards if another process is at work on it.
    """
    folder = path(name)
    if folder.exists():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with suppress(Timeout), FileLock(f"{folder}.lock", timeout=-1 if wait else 0):
        if not folder.exists():
            partial = Path(f"{folder}.partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            try:
                build(partial)
                partial.rename(folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    return folder
