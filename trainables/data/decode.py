"""From an image file to pixels. Training and prediction both come through here."""

from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageOps

MAX_PIXELS = 200_000_000  # in one file

# Named, so that no file makes Pillow start a program, as PostScript would.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "PPM", "AVIF", "JPEG2000")
_DEEP = ("I", "I;16", "I;16L", "I;16B", "I;16N")
GREY_MODES = ("1", "L", "LA", "F", *_DEEP)
# What Pillow raises for a file that is damaged, too large or no image.
UNREADABLE = (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError)

Image.MAX_IMAGE_PIXELS = MAX_PIXELS  # Pillow only warns up to twice this
Size = tuple[int, int]  # height, width


def open_image(file: Path | IO[bytes]) -> Image.Image:
    """Reads just the header."""
    image = Image.open(file, formats=_FORMATS)
    if image.width * image.height > MAX_PIXELS:
        image.close()
        raise ValueError(f"{image.width}×{image.height} is more than {MAX_PIXELS:,} pixels")
    return image


def explain(error: Exception) -> str:
    if isinstance(error, Image.UnidentifiedImageError):
        return "not an image in a supported format"
    return getattr(error, "strerror", None) or str(error)


def decode(file: Path | IO[bytes], size: Size, channels: int) -> np.ndarray:
    """The whole image, upright, as uint8 (height, width, channels)."""
    with open_image(file) as image:
        image.draft(None, (2 * max(size),) * 2)  # a large JPEG is decoded at a fraction of its size
        ImageOps.exif_transpose(image, in_place=True)
        return conform(image, size, channels)


def conform(image: Image.Image, size: Size, channels: int) -> np.ndarray:
    if image.mode in (*_DEEP, "F"):
        image = Image.fromarray(to_bytes(np.asarray(image), 1 if image.mode == "F" else 65535))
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


def to_bytes(values: np.ndarray, white: float) -> np.ndarray:
    """Scale from 0 to `white`; nothing is clipped."""
    if not 0 <= values.min() <= values.max() <= white:
        raise ValueError(f"pixels run from {values.min()} to {values.max()}, not from 0 to {white}")
    return np.rint(values * np.float32(255 / white)).astype(np.uint8)
