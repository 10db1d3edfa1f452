"""Grids of small images: samples, predictions, kernels and feature maps."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from PIL import Image, ImageOps

from orchestrator.report.figures import canvas

_POINTS = 7.5
_LINE = 0.135  # inches
_RED = np.array([255, 30, 0])


class Tile(NamedTuple):
    pixels: np.ndarray  # uint8 (h, w, C)
    caption: str = ""
    colour: str = "black"


def image_grid(
    rows: Sequence[Sequence[Tile]], side: float, gap: float = 0.05, names: Sequence[str] = ()
) -> Figure:
    """`side` and `gap` are in inches; `names` go to the left of the rows.

    The tiles are pasted into one image, as an axes for each would take seconds.
    """
    lines = max(len(tile.caption.splitlines()) for row in rows for tile in row)
    across, down = side + gap, side + (lines * _LINE + 0.12 if lines else gap)
    width, height = across * max(map(len, rows)), down * len(rows)
    figure, axes = canvas.panel((width, height))
    axes.set_axis_off()
    mosaic = Image.new("RGB", (_pixels(width), _pixels(height)), "white")
    for number, row in enumerate(rows):
        y = number * down
        if names:
            axes.text(-0.05, y + side / 2, names[number], ha="right", va="center", size=_POINTS)
        for column, tile in enumerate(row):
            x = column * across + gap / 2
            mosaic.paste(_fitted(tile.pixels, _pixels(side)), (_pixels(x), _pixels(y)))
            if tile.caption:
                style: dict[str, Any] = {"ha": "center", "va": "top", "color": tile.colour}
                style["size"] = _points_to_fit(tile.caption, across)
                axes.text(x + side / 2, y + side + 0.04, tile.caption, None, **style)
    axes.imshow(mosaic, extent=(0, width, height, 0), aspect="auto")
    return figure


def _points_to_fit(caption: str, inches: float) -> float:
    width = canvas.text_width(caption.splitlines(), _POINTS)
    return min(_POINTS, 0.92 * _POINTS * inches / width) if width else _POINTS


def in_rows(tiles: Sequence[Tile], columns: int) -> list[Sequence[Tile]]:
    return [tiles[i : i + columns] for i in range(0, len(tiles), columns)]


def highlighted(pixels: np.ndarray, saliency: np.ndarray) -> np.ndarray:
    """The image in grey, and red where the map is high."""
    height, width, _ = pixels.shape
    spread = Image.fromarray(saliency).resize((width, height), Image.Resampling.BICUBIC)
    opacity = 0.75 * (_stretched(np.asarray(spread))[..., None] / 255) ** 2
    return ((1 - opacity) * pixels.mean(2, keepdims=True) + opacity * _RED).astype(np.uint8)


def kernels(weights: np.ndarray) -> Figure:
    """(filters, channels, h, w). In colour for three channels, and otherwise their mean."""
    weights = weights if weights.shape[1] == 3 else weights.mean(1, keepdims=True)
    tiles = [Tile(_stretched(kernel).transpose(1, 2, 0)) for kernel in weights]
    return image_grid(in_rows(tiles, 8), 0.42, 0.09)


def feature_maps(image: np.ndarray, layers: Sequence[str], maps: np.ndarray) -> Figure:
    shades = matplotlib.colormaps["viridis"]
    rows = [
        [Tile(shades(_stretched(each), bytes=True)) for each in layer if np.isfinite(each).all()]
        for layer in maps
    ]
    return image_grid([[Tile(image)], *rows], 0.55, names=["input", *layers])


def _stretched(values: np.ndarray) -> np.ndarray:
    return (255 * (values - values.min()) / (np.ptp(values) or 1)).astype(np.uint8)


def _fitted(pixels: np.ndarray, side: int) -> Image.Image:
    image = Image.fromarray(pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., 0])
    # Nearest-neighbour keeps tiny images sharp, but distorts those that are scaled only a little.
    method = Image.Resampling.NEAREST if max(image.size) <= 64 else Image.Resampling.BICUBIC
    fitted = ImageOps.contain(image.convert("RGB"), (side - 2, side - 2), method)
    return ImageOps.pad(ImageOps.expand(fitted, 1, canvas.GREY), (side, side), method, "white")


def _pixels(inches: float) -> int:
    return round(inches * canvas.DPI)
