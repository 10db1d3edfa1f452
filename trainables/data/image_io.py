"""From image files to pixels, singly or in parallel. Training and prediction both use this."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeVar

import numpy as np
from PIL import Image, ImageOps

from trainables.data.dataset import digest
from trainables.data.hot_pixels import WHITE as WHITE
from trainables.data.hot_pixels import Peak, peak_of
from trainables.data.source import Resize
from trainables.errors import InputError, listed
from trainables.parallel import in_parallel

MAX_PIXELS = 200_000_000  # in one file
THUMBNAIL = 32  # the side of the grey pictures by which near-duplicates are found
_THUMBNAIL_DRAFT = 128  # the side that a JPEG keeps at least, when decoded for its thumbnail
_BICUBIC = Image.Resampling.BICUBIC
_CHUNK_BYTES = 2**23
_THREADED_FILES = 3000  # below this, starting processes costs more than the interpreter lock does

# An explicit list, because Pillow starts another program for some formats, such as PostScript.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "PPM", "AVIF", "JPEG2000")
DEEP_MODES = ("I", "I;16", "I;16L", "I;16B", "I;16N")
GREY_MODES = ("1", "L", "LA", "F", *DEEP_MODES)
# What Pillow raises for a file that is damaged, too large or no image.
UNREADABLE = (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError)

Image.MAX_IMAGE_PIXELS = MAX_PIXELS  # Pillow only warns up to twice this
Size = tuple[int, int]  # height, width
Output = TypeVar("Output")


def open_image(file: Path | IO[bytes]) -> Image.Image:
    """Reads just the header."""
    image = Image.open(file, formats=_FORMATS)
    if image.width * image.height > MAX_PIXELS:
        image.close()
        size = f"{image.width}×{image.height}"
        raise Image.DecompressionBombError(f"{size} is more than {MAX_PIXELS:,} pixels")
    return image


def explain(error: Exception) -> str:
    if isinstance(error, Image.UnidentifiedImageError):
        return "not an image in a supported format"
    return getattr(error, "strerror", None) or str(error)


def decode(
    file: Path | IO[bytes], size: Size, channels: int, white: int = WHITE, resize: Resize = "squash"
) -> np.ndarray:
    """The whole image, upright, as uint8 (height, width, channels)."""
    with open_image(file) as image:
        return _pixels(_upright(image, 2 * max(size)), size, channels, white, resize)


def decode_with_thumbnail(
    file: IO[bytes], size: Size, channels: int, white: int, resize: Resize = "squash"
) -> tuple[np.ndarray, np.ndarray]:
    """`decode`'s result, and a grey thumbnail that is independent of the other arguments."""
    with open_image(file) as image:
        same = _reduction(image, 2 * max(size)) == _reduction(image, _THUMBNAIL_DRAFT)
        pixels = _pixels(_upright(image, 2 * max(size)), size, channels, white, resize)
        if same:
            return pixels, _thumbnail(image)
    with open_image(file) as image:
        return pixels, _thumbnail(_upright(image, _THUMBNAIL_DRAFT))


def _reduction(image: Image.Image, side: int) -> int:
    """How many times Pillow's `draft` halves an image when asked for at least `side` pixels."""
    is_jpeg = image.format in ("JPEG", "MPO")
    return sum(is_jpeg and min(image.size) >= side * factor for factor in (2, 4, 8))


def _upright(image: Image.Image, side: int) -> Image.Image:
    image.draft(None, (side, side))  # a large JPEG is decoded at a fraction of its size
    # After rotating, Pillow would rewrite the EXIF tags, and fail on any of the wrong type.
    image.getexif()
    image.info.pop("exif", None)
    ImageOps.exif_transpose(image, in_place=True)
    return image


def _pixels(
    image: Image.Image, size: Size, channels: int, white: int, resize: Resize
) -> np.ndarray:
    if image.mode in (*DEEP_MODES, "F"):
        values = np.asarray(image)
        pixels = to_bytes(values, 1) if image.mode == "F" else deep_to_bytes(values, white)
        image = Image.fromarray(pixels)
    return conform(image, size, channels, resize)


def _thumbnail(image: Image.Image) -> np.ndarray:
    if image.mode in DEEP_MODES:
        return array_thumbnail(np.asarray(image)[..., None])
    if image.mode == "F":
        image = Image.fromarray(to_bytes(np.asarray(image), 1))
    grey = _opaque(image).convert("L")
    small = grey.resize((THUMBNAIL, THUMBNAIL), Image.Resampling.BILINEAR)
    return np.frombuffer(small.tobytes(), np.uint8).reshape(THUMBNAIL, THUMBNAIL)


def array_thumbnail(values: np.ndarray) -> np.ndarray:
    """For (height, width, 1, 3 or 4) values. Those of 16 bits are scaled by their own range."""
    if values.dtype != np.uint8:
        values = deep_to_bytes(values, max(peak_of(values).ordinary, 255))
    return _thumbnail(_as_image(values))


def conform(image: Image.Image, size: Size, channels: int, resize: Resize) -> np.ndarray:
    """Convert and resize an image to uint8 (height, width, channels), over a white background."""
    image = _opaque(image).convert("L" if channels == 1 else "RGB")
    image = _padded(image, size) if resize == "pad" else image.resize(size[::-1], _BICUBIC)
    return np.asarray(image).reshape(*size, channels)


def _padded(image: Image.Image, size: Size) -> Image.Image:
    """As large as fits, centred on black. `ImageOps.pad` fails if a side shrinks to nothing."""
    scale = min(size[0] / image.height, size[1] / image.width)
    width, height = (max(round(side * scale), 1) for side in image.size)
    corner = (size[1] - width) // 2, (size[0] - height) // 2
    padded = Image.new(image.mode, size[::-1])
    padded.paste(image.resize((width, height), _BICUBIC), corner)
    return padded


def _opaque(image: Image.Image) -> Image.Image:
    if not image.has_transparency_data:
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))


def conform_array(
    pixels: np.ndarray, size: Size, channels: int, resize: Resize = "squash"
) -> np.ndarray:
    """`conform` for uint8 (height, width, 1, 3 or 4) pixels."""
    if pixels.shape == (*size, channels):
        return pixels
    return conform(_as_image(pixels), size, channels, resize)


def _as_image(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def deep_to_bytes(values: np.ndarray, white: int) -> np.ndarray:
    """Scale 16-bit values to uint8. Clips at `white`, which new images may exceed."""
    check_range(values, WHITE)
    return to_bytes(np.minimum(values, white), white)


def to_bytes(values: np.ndarray, white: int) -> np.ndarray:
    check_range(values, white)
    return np.rint(values * np.float32(255 / white)).astype(np.uint8)


def check_range(values: np.ndarray, white: int) -> None:
    if not 0 <= values.min() <= values.max() <= white:
        raise ValueError(f"pixels run from {values.min()} to {values.max()}, not from 0 to {white}")


@dataclass(frozen=True)
class Header:
    size: Size
    grey: bool
    peak: Peak | None  # of a 16-bit image, which is read whole to find it


class Batch(NamedTuple):
    pixels: np.ndarray
    checksums: list[int]  # hashes of the original files, so independent of the decoded size
    thumbnails: np.ndarray  # uint8 (N, THUMBNAIL, THUMBNAIL); N is 0 unless they were asked for


def read_headers(files: Sequence[Path]) -> list[Header]:
    """Raises for oversized images. Skips damaged ones, which `decode_files` reports together."""
    found = [each for chunk in _by_chunk(_headers, files, 1000) for each in chunk]
    if oversized := [each for each in found if isinstance(each, str)]:
        raise InputError(listed(f"{len(oversized)} image(s) are too large", oversized))
    return [each for each in found if isinstance(each, Header)]


def decode_files(
    files: Sequence[Path],
    size: Size,
    channels: int,
    white: int,
    resize: Resize,
    thumbnails: bool = False,
) -> Iterator[Batch]:
    """Batches in order. Raises at the end if any file failed, naming all that did."""
    problems: list[str] = []
    count = int(np.clip(min(_CHUNK_BYTES // (size[0] * size[1] * 3), len(files) // 32), 1, 1000))
    for batch, failed in _by_chunk(
        partial(_decode, size, channels, white, resize, thumbnails), files, count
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
            with open_image(file) as image:
                peak = peak_of(np.asarray(image)) if image.mode in DEEP_MODES else None
                headers.append(Header(image.size[::-1], image.mode in GREY_MODES, peak))
        except Image.DecompressionBombError as error:
            headers.append(f"{file}: {error}")
        except UNREADABLE:
            continue
    return headers


def _decode(
    size: Size, channels: int, white: int, resize: Resize, thumbnails: bool, files: list[str]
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
                    pixels[row], small[row] = decode_with_thumbnail(
                        stream, size, channels, white, resize
                    )
                else:
                    pixels[row] = decode(stream, size, channels, white, resize)
                stream.seek(0)
                batch.checksums[row] = digest(stream.read())
        except UNREADABLE as error:
            problems.append(f"{file}: {explain(error)}")
    return batch, problems
