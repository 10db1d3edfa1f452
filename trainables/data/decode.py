"""From an image file to pixels. Training and prediction both come through here."""

from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageOps

MAX_PIXELS = 200_000_000  # in one file
WHITE = 65535  # in a 16-bit image that uses all its bits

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
        image.draft(None, (2 * max(size),) * 2)  # a large JPEG is decoded at a fraction of its size
        # Pillow would write the tags back after turning, and fails on any that a camera mistyped.
        image.getexif()
        image.info.pop("exif", None)
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode in (*DEEP_MODES, "F"):
            values = np.asarray(image)
            pixels = to_bytes(values, 1) if image.mode == "F" else deep_to_bytes(values, white)
            return conform(Image.fromarray(pixels), size, channels)
        return conform(image, size, channels)


def conform(image: Image.Image, size: Size, channels: int) -> np.ndarray:
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("L" if channels == 1 else "RGB")
    return np.asarray(image.resize(size[::-1], Image.Resampling.BICUBIC)).reshape(*size, channels)


def conform_array(pixels: np.ndarray, size: Size, channels: int) -> np.ndarray:
    """The same for uint8 (height, width, 1, 3 or 4) pixels."""
    if pixels.shape == (*size, channels):
        return pixels
    grey = pixels.shape[2] == 1
    return conform(Image.fromarray(pixels[..., 0] if grey else pixels), size, channels)


def white_for(brightest: float) -> int:
    """Cameras and scanners often keep 8, 10, 12 or 14 bits in 16."""
    return next((2**bits - 1 for bits in (8, 10, 12, 14) if brightest < 2**bits), WHITE)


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
