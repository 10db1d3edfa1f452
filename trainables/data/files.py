"""Finding the images under a folder, ignoring hidden and system files."""

import codecs
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path

from trainables.data.image_io import UNREADABLE, open_image
from trainables.errors import InputError, listed

_SYSTEM_FILES = {
    "__macosx",
    "thumbs.db",
    "desktop.ini",
    "__pycache__",
    "@eadir",
    "$recycle.bin",
    "icon\r",
}
_OUTPUT_MARKERS = ("locks/*.run.lock", ".sweep-report")
_IMAGES = {"jpg", "jpeg", "jpe", "jfif", "png", "gif", "bmp", "tif", "tiff", "webp", "avif", "jp2"}
_IMAGES |= {"ppm", "pgm", "pbm", "pnm"}
# Not decoded, but certainly meant as images, so they are errors rather than other files.
_IMAGES |= {"heic", "heif", "dcm", "dng", "cr2", "cr3", "nef", "arw", "jxl", "psd"}
LABEL_FILE_ENDINGS = (".csv", ".tsv", ".txt", ".lst", ".jsonl", ".ndjson", ".parquet")


def to_nfc(text: str) -> str:
    """A name in Unicode's NFC form, with any undecodable bytes escaped.

    macOS stores an accent apart from its letter, and Linux allows names that are not valid UTF-8.
    """
    if text.isascii():
        return text
    raw = text.encode(errors="surrogateescape")
    return unicodedata.normalize("NFC", raw.decode(errors="backslashreplace"))


def text_encoding(start: bytes) -> str:
    """UTF-16 if a file's first bytes are its byte order mark, and otherwise UTF-8."""
    return "utf-16" if start[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8"


def tidy(text: str) -> str:
    """Collapse runs of whitespace, and remove zero-width characters."""
    return " ".join(re.sub("[\u200b\u200e\u200f\u2060\ufeff]", "", to_nfc(text)).split())


def has_image_ending(name: str) -> bool:
    _, dot, ending = name.rpartition(".")
    return bool(dot) and ending.lower() in _IMAGES


def without_ending(name: str) -> str:
    return name.rpartition(".")[0] if has_image_ending(name) else name


def entries(folder: Path | str) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as found:
        kept = [each for each in found if not _is_ignored(each)]
    return sorted(kept, key=lambda each: to_nfc(each.name))


def _is_ignored(entry: os.DirEntry[str]) -> bool:
    if entry.name.startswith(".") or entry.name.lower() in _SYSTEM_FILES:
        return True
    # A workspace or a report that was made inside the data folder.
    return entry.is_dir() and any(any(Path(entry).glob(mark)) for mark in _OUTPUT_MARKERS)


def walk(folder: Path | str, above: tuple[str, ...] = ()) -> Iterator[str]:
    """Every file under `folder`, sorted. Follows symbolic links, except those that form a loop."""
    if (real := os.path.realpath(folder)) in above:
        return
    for entry in entries(folder):
        if entry.is_dir():
            yield from walk(entry.path, (*above, real))
        else:
            yield entry.path


def is_image(file: str) -> bool:
    """By its ending, or failing that by its content."""
    if has_image_ending(file):
        return True
    try:
        path = Path(file)
        if path.is_file():
            open_image(path).close()
        return path.is_file()
    except UNREADABLE:
        return False


def find_images(paths: Iterable[str | os.PathLike[str]]) -> list[Path]:
    """The files as given, and the images under the folders."""
    files, problems = [], []
    for path in map(Path, paths):
        if path.is_dir():
            found = [Path(file) for file in walk(path) if is_image(file)]
        else:
            found = [path] if path.is_file() else []
        files += found
        if not found:
            problems.append(f"{path}: {'holds no images' if path.is_dir() else 'no such file'}")
    if problems or not files:
        raise InputError(listed("there is nothing to predict", problems))
    return files
