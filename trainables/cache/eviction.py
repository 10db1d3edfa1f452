"""Keeping the cache within its size, and clearing up after builds that were killed."""

import functools
import math
import os
import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from trainables.atomic import discard, is_partial, remove
from trainables.cache import holds
from trainables.errors import InputError

DEFAULT_GB = 20
# Only what is named by a key inside these folders is ever removed. So standard data sets are
# safe, and so are the user's own files if SWEEP_CACHE names a folder that has some.
KINDS = (
    "code",
    "copies",
    "datasets",
    "digests",
    "embedded",
    "features",
    "trained",
    "logits",
    "images",
    "weights",
)
# An entry, its build lock, or an unfinished build: `.KEY.1a2b.partial`, formerly `KEY.partial`.
_OURS = re.compile(r"\.?(?P<key>[0-9a-f]{20})(\.lock|(\.[0-9a-f]+)?\.partial)?")
_BLOCK = 4096  # bytes, of which a file takes a whole number


def limit_bytes() -> float:
    text = os.environ.get("SWEEP_CACHE_GB") or DEFAULT_GB
    with suppress(ValueError):
        if float(text) >= 0:
            return float(text) * 1e9
    raise InputError(f"SWEEP_CACHE_GB is '{text}', but must be a number of GB, such as 50, or inf")


def build_lock(entry: Path) -> Path:
    return entry.with_name(f"{entry.name}.lock")


def remove_partials(entry: Path) -> None:
    """For a caller that has the build lock, so that any unfinished build is a dead one."""
    for path in filter(is_partial, entry.parent.glob(f"*{entry.name}.*")):
        with suppress(OSError):
            remove(path)


def trim(cache: Path, limit: float) -> None:
    """Remove leftovers, then evict entries that nobody holds until `limit` bytes remain."""
    sizes, order = {}, {}
    for entry, paths in _scan(cache).items():
        if entry not in paths or any(map(is_partial, paths)):
            _clear(entry, evict=False)
        with suppress(OSError):  # it was never finished, or another process has just evicted it
            stat = entry.stat()
            sizes[entry] = _size(entry, stat.st_ino) if entry.is_dir() else stat.st_size
            # Weights go last, as they may have been copied to a machine without a network.
            order[entry] = entry.parent.name == "weights", stat.st_mtime_ns
    total = sum(sizes.values())
    for entry in sorted(order, key=order.__getitem__):
        if total > limit and _clear(entry, evict=True):
            total -= sizes[entry]


def _scan(cache: Path) -> dict[Path, list[Path]]:
    """For each entry, finished or not, the paths that belong to it."""
    found = defaultdict(list)
    for kind in KINDS:
        for path in (cache / kind).glob("*"):
            if (match := _OURS.fullmatch(path.name)) and not path.is_symlink():
                found[cache / kind / match["key"]].append(path)
    return found


@functools.cache
def _size(folder: Path, inode: int) -> int:
    """Measured once, since an entry never changes. One that is built anew has another inode."""
    sizes = [path.lstat().st_size for path in folder.rglob("*")]
    return sum(math.ceil(size / _BLOCK) * _BLOCK for size in sizes)


def _clear(entry: Path, evict: bool) -> bool:
    """Remove an entry's leftovers and perhaps the entry. False if it is in use, or not ours."""
    name = f"{entry.parent.name}/{entry.name}"
    with suppress(OSError), holds.claim(entry.parent.parent, name) as free:
        if free:
            # Versions up to 0.2 hold nothing, but take this lock while they build.
            with FileLock(build_lock(entry), timeout=0):
                remove_partials(entry)
                if evict:
                    discard(entry)
                build_lock(entry).unlink(missing_ok=True)
            return True
    return False
