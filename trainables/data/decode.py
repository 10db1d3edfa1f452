"""From an image file to pixels. Training and prediction both come through here."""

from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageOps

from trainables.data.hot_pixels import WHITE as WHITE
from trainables.data.hot_pixels import peak_of

MAX_PIXELS = 200_000_000  # in one file
THUMBNAIL = 32  # the side of the grey pictures by which near-duplicates are found
_THUMBNAIL_DRAFT = 128  # the side that a JPEG keeps at least, when decoded for its thumbnail

# Named, so that no file makes Pillow start a program, as PostScript would.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "PPM", "AVIF", "JPEG2000")
DEEP_MODES = ("I", "I;16", "I;16L", "I;16B", "I;16N")
GREY_MODES = ("1", "L", "LA", "F", *DEEP_MODES)
# What Pillow raises for a file that is damaged, too large or no image.
UNREADABLE = (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError)

Image.MAX_IMAGE_PIXELS = MAX_PIXELS  # Pillow only warns up to twice this
Size = tuple[int, int]  # height, width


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


def decode(file: Path | IO[bytes], size: Size, channels: int, white: int = WHITE) -> np.ndarray:
    """The whole image, upright, as uint8 (height, width, channels)."""
    with open_image(file) as image:
        return _pixels(_upright(image, 2 * max(size)), size, channels, white)


def decode_with_thumbnail(
    file: IO[bytes], size: Size, channels: int, white: int
) -> tuple[np.ndarray, np.ndarray]:
    """Also a thumbnail, which is the same whatever the size, channels and white."""
    with open_image(file) as image:
        same = _reduction(image, 2 * max(size)) == _reduction(image, _THUMBNAIL_DRAFT)
        pixels = _pixels(_upright(image, 2 * max(size)), size, channels, white)
        if same:
            return pixels, _thumbnail(image)
    with open_image(file) as image:
        return pixels, _thumbnail(_upright(image, _THUMBNAIL_DRAFT))


def _reduction(image: Image.Image, side: int) -> int:
    """By how many halvings `draft` reduces an image."""
    is_jpeg = image.format in ("JPEG", "MPO")
    return sum(is_jpeg and min(image.size) >= side * factor for factor in (2, 4, 8))


def _upright(image: Image.Image, side: int) -> Image.Image:
    image.draft(None, (side, side))  # a large JPEG is decoded at a fraction of its size
    # Pillow would write the tags back after turning, and fails on any that a camera mistyped.
    image.getexif()
    image.info.pop("exif", None)
    ImageOps.exif_transpose(image, in_place=True)
    return image


def _pixels(image: Image.Image, size: Size, channels: int, white: int) -> np.ndarray:
    if image.mode in (*DEEP_MODES, "F"):
        values = np.asarray(image)
        pixels = to_bytes(values, 1) if image.mode == "F" else deep_to_bytes(values, white)
        image = Image.fromarray(pixels)
    return conform(image, size, channels)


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


def conform(image: Image.Image, size: Size, channels: int) -> np.ndarray:
    image = _opaque(image).convert("L" if channels == 1 else "RGB")
    return np.asarray(image.resize(size[::-1], Image.Resampling.BICUBIC)).reshape(*size, channels)


def _opaque(image: Image.Image) -> Image.Image:
    if not image.has_transparency_data:
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))


def conform_array(pixels: np.ndarray, size: Size, channels: int) -> np.ndarray:
    """The same for uint8 (height, width, 1, 3 or 4) pixels."""
    if pixels.shape == (*size, channels):
        return pixels
    return conform(_as_image(pixels), size, channels)


def _as_image(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def deep_to_bytes(values: np.ndarray, white: int) -> np.ndarray:
    """`white` comes from a model's training images, so a later image may be brighter."""
    check_range(values, WHITE)
    return to_bytes(np.minimum(values, white), white)


def to_bytes(values: np.ndarray, white: int) -> np.ndarray:
    check_range(values, white)
    return np.rint(values * np.float32(255 / white)).astype(np.uint8)


def check_range(values: np.ndarray, white: int) -> None:
    if not 0 <= values.min() <= values.max() <= white:
        raise ValueError(f"pixels run from {values.min()} to {values.max()}, not from 0 to {white}")
