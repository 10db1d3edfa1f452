"""Which cache entries live processes rely on.

A process holds an entry by a shared lock on one byte of the cache's lock file, at a position that
follows from the entry's name. The system drops such locks when the process ends, however it ends.
Unlike a lock file per entry, this takes one open file for any number of entries, and needs no
right to write.
"""

import fcntl
import hashlib
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

# The dot keeps image readers from opening it: closing a file drops the process's locks on it.
_FILE = ".holds"


@dataclass
class _LockFile:
    descriptor: int
    held: set[str] = field(default_factory=set)  # a process's own locks never block it


_open_files: dict[tuple[int, int], _LockFile] = {}  # by device and inode
_one_thread = threading.Lock()


def hold(cache: Path, name: str) -> None:
    """Keep the entry from being removed until this process ends. It need not exist yet."""
    # Where locks do not work, `claim` fails too, so nothing is removed.
    with _one_thread, suppress(OSError):
        file = _lock_file(cache)
        file.held.add(name)
        fcntl.lockf(file.descriptor, fcntl.LOCK_SH, 1, _position(name))


@contextmanager
def claim(cache: Path, name: str | None = None) -> Iterator[bool]:
    """Whether nobody holds this entry or, without a name, any. If so, nobody can in the block."""
    span = (0, 0) if name is None else (1, _position(name))  # length and start; (0, 0) is all
    with _one_thread:
        try:
            file = _lock_file(cache)
            free = not file.held if name is None else name not in file.held
            if free:
                fcntl.lockf(file.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, *span)
        except OSError:
            free = False
        try:
            yield free
        finally:
            if free:
                fcntl.lockf(file.descriptor, fcntl.LOCK_UN, *span)


def _lock_file(cache: Path) -> _LockFile:
    """Looked up each time, because the user may have deleted the cache meanwhile."""
    path = cache / _FILE
    with suppress(FileNotFoundError, KeyError):
        stat = path.stat()
        return _open_files[stat.st_dev, stat.st_ino]
    try:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    except OSError:
        descriptor = os.open(path, os.O_RDONLY)  # enough to hold, but not to claim
    stat = os.fstat(descriptor)
    return _open_files.setdefault((stat.st_dev, stat.st_ino), _LockFile(descriptor))


def _position(name: str) -> int:
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:6])
