"""Writing files and folders so that a reader finds the old content or the new, never a part."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def staged(target: Path, durable: bool = True) -> Iterator[Path]:
    """A path at which to make a file or folder. It becomes `target` when the block ends.

    A durable one also survives a power cut, so the ledger may name it afterwards.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{uuid.uuid4().hex[:8]}.partial")
    try:
        yield partial
        for path in (*partial.rglob("*"), partial) if durable else ():
            _flush(path)
        partial.replace(target)
        if durable:
            _flush(target.parent)
    finally:
        shutil.rmtree(partial) if partial.is_dir() else partial.unlink(missing_ok=True)


def write_atomically(file: Path, content: bytes, durable: bool = True) -> None:
    with staged(file, durable) as partial:
        partial.write_bytes(content)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
