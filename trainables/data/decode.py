"""From an image file to pixels. Training and prediction both come through here."""

from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageOps


def decode(file: Path | IO[bytes], size: tuple[int, int], channels: int) -> np.ndarray:
    """The whole image, upright, as uint8 (height, width, channels)."""
    with Image.open(file) as image:
        return conform(ImageOps.exif_transpose(image), size, channels)


def conform(image: Image.Image, size: tuple[int, int], channels: int) -> np.ndarray:
    image = image.convert("L" if channels == 1 else "RGB")
    return np.asarray(image.resize(size[::-1], Image.Resampling.BICUBIC)).reshape(*size, channels)


def conform_array(pixels: np.ndarray, size: tuple[int, int], channels: int) -> np.ndarray:
    """The same for uint8 (height, width, 1 or 3) pixels."""
    grey = pixels.shape[2] == 1
    return conform(Image.fromarray(pixels[..., 0] if grey else pixels), size, channels)
