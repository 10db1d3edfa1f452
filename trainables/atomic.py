"""Writing files and folders so that a reader finds the old content or the new, never a part."""

import errno
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def staged(target: Path, durable: bool = True) -> Iterator[Path]:
    """A path at which to make a file or folder. It becomes `target` when the block ends.

    A durable one also survives a power cut, so the ledger may name it afterwards.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = _partial_name(target)
    try:
        yield partial
        for path in (*partial.rglob("*"), partial) if durable else ():
            _flush(path)
        partial.replace(target)
        if durable:
            _flush(target.parent)
    finally:
        remove(partial)


def write_atomically(file: Path, content: bytes, durable: bool = True) -> None:
    with staged(file, durable) as partial:
        partial.write_bytes(content)


def discard(target: Path) -> None:
    """Remove a file or folder so that, even if this is cut off, no part stays under its name."""
    partial = _partial_name(target)
    with suppress(FileNotFoundError):
        target.rename(partial)
    remove(partial)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def is_partial(path: Path) -> bool:
    """Whether it is being written or discarded, or was when its process was killed."""
    return path.suffix == ".partial"


def _partial_name(target: Path) -> Path:
    # It says what it is for, but briefly, as the target's name may be as long as names can be.
    return target.with_name(f".{target.name[:40]}.{uuid.uuid4().hex[:8]}.partial")


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some network disks cannot
            raise
    finally:
        os.close(descriptor)
