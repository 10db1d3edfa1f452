"""Finding the images under a folder, among the litter that systems leave."""

import codecs
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path

from trainables.data.image_io import UNREADABLE, open_image
from trainables.errors import InputError, listed

_LITTER = {
    "__macosx",
    "thumbs.db",
    "desktop.ini",
    "__pycache__",
    "@eadir",
    "$recycle.bin",
    "icon\r",
}
_OURS = ("locks/*.run.lock", ".sweep-report")
_IMAGES = {"jpg", "jpeg", "jpe", "jfif", "png", "gif", "bmp", "tif", "tiff", "webp", "avif", "jp2"}
_IMAGES |= {"ppm", "pgm", "pbm", "pnm"}
# Not decoded, but certainly meant as images, so they are errors rather than other files.
_IMAGES |= {"heic", "heif", "dcm", "dng", "cr2", "cr3", "nef", "arw", "jxl", "psd"}
LABEL_FILE_ENDINGS = (".csv", ".tsv", ".txt", ".lst", ".jsonl", ".ndjson", ".parquet")


def composed(text: str) -> str:
    """macOS spells an accent apart from its letter; Linux allows names that are no text at all."""
    if text.isascii():
        return text
    raw = text.encode(errors="surrogateescape")
    return unicodedata.normalize("NFC", raw.decode(errors="backslashreplace"))


def text_encoding(start: bytes) -> str:
    """Of Unicode text that starts so: UTF-16 says so by its BOM."""
    return "utf-16" if start[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8"


def tidy(text: str) -> str:
    """Any run of blanks counts as one space, and characters of no width as nothing."""
    return " ".join(re.sub("[\u200b\u200e\u200f\u2060\ufeff]", "", composed(text)).split())


def has_image_ending(name: str) -> bool:
    _, dot, ending = name.rpartition(".")
    return bool(dot) and ending.lower() in _IMAGES


def without_ending(name: str) -> str:
    return name.rpartition(".")[0] if has_image_ending(name) else name


def entries(folder: Path | str) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as found:
        kept = [each for each in found if not _is_litter(each)]
    return sorted(kept, key=lambda each: composed(each.name))


def _is_litter(entry: os.DirEntry[str]) -> bool:
    if entry.name.startswith(".") or entry.name.lower() in _LITTER:
        return True
    # A workspace or a report that was made inside the data folder.
    return entry.is_dir() and any(any(Path(entry).glob(mark)) for mark in _OURS)


def walk(folder: Path | str, above: tuple[str, ...] = ()) -> Iterator[str]:
    """Every file below, in order. Links are followed, but not in circles."""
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
