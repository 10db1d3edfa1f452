"""Recognising files by their content, without reading again those that have not changed."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from trainables import cache
from trainables.atomic import write_atomically
from trainables.errors import InputError
from trainables.parallel import in_parallel

# An index is a run of records: hashes of a file's path, of its size and times, and of its content.
_PATH, _STAT, _CONTENT = 12, 8, 20  # bytes
_RECORD = _PATH + _STAT + _CONTENT
_UNREADABLE = bytes(_CONTENT)
_CHUNK_FILES = 64


def content_key(files: Sequence[Path], place: object) -> str:
    """A key for what these files hold, in this order, whatever their names and times.

    `place` names the index that remembers them, such as by the folder that they are in.
    """
    index = cache.path(f"digests/{cache.key(place)}")
    stored = index.read_bytes() if index.exists() else b""
    starts = range(0, len(stored) - _RECORD + 1, _RECORD)
    split = _PATH + _STAT
    known = {stored[at : at + split]: stored[at + split : at + _RECORD] for at in starts}

    stamps = [_stamp(file) for file in files]
    if new := {
        stamp: file for stamp, file in zip(stamps, files, strict=True) if stamp not in known
    }:
        read = zip(new, _read_all(list(new.values())), strict=True)
        known |= {stamp: content for stamp, content in read if content != _UNREADABLE}
        latest = {stamp[:_PATH]: stamp + content for stamp, content in known.items()}
        write_atomically(index, b"".join(latest.values()))
    contents = b"".join([known.get(stamp, _UNREADABLE) for stamp in stamps])
    return cache.key(hashlib.sha256(contents).hexdigest())


def check_unchanged(files: Sequence[Path], place: object, key: str) -> None:
    """For the end of a build, which would otherwise store new content under the old one's key."""
    if content_key(files, place) != key:
        raise InputError(f"{place} changed while it was being read. Run again once it is at rest.")


def _stamp(file: Path) -> bytes:
    """The first two parts of a record. The change time shows an edit that kept the mtime."""
    try:
        stat = file.stat()
        state = hash((stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))  # alike in every process
    except OSError:
        state = 0
    path = str(file).encode(errors="surrogateescape")
    return hashlib.sha256(path).digest()[:_PATH] + state.to_bytes(_STAT, signed=True)


def _read_all(files: list[Path]) -> list[bytes]:
    chunks = [files[at : at + _CHUNK_FILES] for at in range(0, len(files), _CHUNK_FILES)]
    read = in_parallel(lambda chunk: list(map(_read, chunk)), chunks, len(chunks), threads=True)
    return [content for chunk in read for content in chunk]


def _read(file: Path) -> bytes:
    try:
        with file.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").digest()[:_CONTENT]
    except OSError:  # whoever decodes it will report it, with all the others
        return _UNREADABLE
