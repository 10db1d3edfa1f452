"""Decoding many images in parallel, a bounded number at a time."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from PIL.Image import DecompressionBombError

from trainables.data import decode
from trainables.data.dataset import digest
from trainables.data.decode import THUMBNAIL, Size
from trainables.data.hot_pixels import Peak, peak_of
from trainables.errors import InputError, listed
from trainables.parallel import in_parallel

_CHUNK_BYTES = 2**23
_THREADED_FILES = 3000  # below this, starting processes costs more than the interpreter lock does

Output = TypeVar("Output")


@dataclass(frozen=True)
class Header:
    size: Size
    grey: bool
    peak: Peak | None  # of a 16-bit image, which is read whole to find it


class Batch(NamedTuple):
    pixels: np.ndarray
    checksums: list[int]  # of the originals, so the same at any size
    thumbnails: np.ndarray  # uint8 (N, THUMBNAIL, THUMBNAIL); N is 0 unless they were asked for


def read_headers(files: Sequence[Path]) -> list[Header]:
    """Refuses oversized images at once. Damaged ones are left out, for decoding to list in full."""
    found = [each for chunk in _by_chunk(_headers, files, 1000) for each in chunk]
    if oversized := [each for each in found if isinstance(each, str)]:
        raise InputError(listed(f"{len(oversized)} image(s) are too large", oversized))
    return [each for each in found if isinstance(each, Header)]


def decode_files(
    files: Sequence[Path], size: Size, channels: int, white: int, thumbnails: bool = False
) -> Iterator[Batch]:
    """Batches in order. Raises at the end if any file failed, naming all that did."""
    problems: list[str] = []
    count = int(np.clip(min(_CHUNK_BYTES // (size[0] * size[1] * 3), len(files) // 32), 1, 1000))
    for batch, failed in _by_chunk(
        partial(_decode, size, channels, white, thumbnails), files, count
    ):
        problems += failed
        yield batch
    if problems:
        raise InputError(listed(f"{len(problems)} image(s) cannot be read", problems))


def _by_chunk(
    work: Callable[[list[str]], Output], files: Sequence[Path], count: int
) -> Iterator[Output]:
    chunks = ([str(file) for file in files[at : at + count]] for at in range(0, len(files), count))
    return in_parallel(work, chunks, threads=len(files) < _THREADED_FILES)


def _headers(files: list[Any]) -> list[Header | str]:
    warnings.filterwarnings("ignore", module="PIL")
    headers: list[Header | str] = []
    for file in files:
        try:
            with decode.open_image(file) as image:
                peak = peak_of(np.asarray(image)) if image.mode in decode.DEEP_MODES else None
                headers.append(Header(image.size[::-1], image.mode in decode.GREY_MODES, peak))
        except DecompressionBombError as error:
            headers.append(f"{file}: {error}")
        except decode.UNREADABLE:
            continue
    return headers


def _decode(
    size: Size, channels: int, white: int, thumbnails: bool, files: list[str]
) -> tuple[Batch, list[str]]:
    warnings.filterwarnings("ignore", module="PIL")
    pixels = np.zeros((len(files), *size, channels), np.uint8)
    small = np.zeros((len(files) if thumbnails else 0, THUMBNAIL, THUMBNAIL), np.uint8)
    batch = Batch(pixels, [0] * len(files), small)
    problems = []
    for row, file in enumerate(files):
        try:
            with Path(file).open("rb") as stream:
                if thumbnails:
                    pixels[row], small[row] = decode.decode_with_thumbnail(
                        stream, size, channels, white
                    )
                else:
                    pixels[row] = decode.decode(stream, size, channels, white)
                stream.seek(0)
                batch.checksums[row] = digest(stream.read())
        except decode.UNREADABLE as error:
            problems.append(f"{file}: {decode.explain(error)}")
    return batch, problems
