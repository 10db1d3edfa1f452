"""The winner's predictions on single images, its kernels and its feature maps."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from matplotlib.figure import Figure as Drawing

from orchestrator.report.document import Block, Figure, Section, Text
from orchestrator.report.figures import canvas
from orchestrator.report.figures import pictures as figures
from orchestrator.report.predictions import Predictions
from orchestrator.report.results import Results, Winner
from trainables.evidence import Pictures
from trainables.metrics import worst_mistakes

SHOWN, NAME_LENGTH = 16, 16
_COLUMNS, _MAX_LINES, _FILE_LENGTH = 8, 3, 20
_WITHHELD = (
    "The images were kept off this tracking server, so none are shown. "
    "A new sweep with `data.share_pictures: true` sends thumbnails."
)


def section(winner: Winner, results: Results) -> Section:
    pictures, kernels = winner.source.pictures, winner.source.evidence.kernels
    blocks: list[Block] = (
        [Text(_WITHHELD)]
        if pictures is None
        else [*prediction_grids(winner, pictures), *_saliency(winner, pictures)]
    )
    if kernels.size:
        caption = "Kernels of the first convolution, each on its own scale."
        blocks.append(Figure(f"{winner.name}-kernels", caption, partial(figures.kernels, kernels)))
    if pictures is not None and len(pictures.maps):
        image = pictures.thumbnails[pictures.rows == pictures.mapped_row][0]
        caption = "One image going forward: the first feature maps of each layer shown."
        draw = partial(figures.feature_maps, image, pictures.map_names.tolist(), pictures.maps)
        blocks.append(Figure(f"{winner.name}-feature-maps", caption, draw))
    return Section("Pictures", blocks)


def prediction_grids(winner: Winner, pictures: Pictures) -> Iterator[Block]:
    held_out, subset = winner.held_out, winner.held_out_name
    thumbnails = pictures.by_row
    for name, indices, caption in (
        (
            "examples",
            example_indices(winner),
            f"Random {subset} images, with answer and confidence.",
        ),
        ("mistakes", mistake_indices(held_out), f"The most confident mistakes on {subset} images."),
    ):
        tiles = [
            _tile(thumbnails[held_out.rows[i]], winner, i)
            for i in indices[np.isin(held_out.rows[indices], pictures.rows)][:SHOWN]
        ]
        if tiles:
            draw = partial(grid_of, tiles)
            key = " A × marks a class that is wrongly claimed." if held_out.multilabel else ""
            yield Figure(f"{winner.name}-{name}", caption + key, draw)
    if not held_out.wrong.any():
        yield Text(f"The winner makes no mistake on the {subset} images.")


def _saliency(winner: Winner, pictures: Pictures) -> Iterator[Figure]:
    thumbnails, indices = pictures.by_row, winner.held_out.rows.searchsorted(pictures.salient_rows)
    tiles = [
        _tile(figures.highlighted(thumbnails[row], saliency), winner, index)
        for row, saliency, index in zip(
            pictures.salient_rows, pictures.saliency, indices, strict=True
        )
    ]
    if tiles:
        caption = (
            "Saliency of the most confident mistakes. Red marks the detail that most affects the "
            "wrong answer. It is a hint, not an explanation."
        )
        yield Figure(f"{winner.name}-saliency", caption, partial(grid_of, tiles))


def grid_of(tiles: Sequence[figures.Tile]) -> Drawing:
    return figures.image_grid(figures.in_rows(tiles, _COLUMNS), 0.9, 0.42)


def file_line(winner: Winner, row: int) -> str:
    """The image's name without its folders, which the tables have."""
    return canvas.label(str(winner.source.evidence.ids[row]).rpartition("/")[2], _FILE_LENGTH)


def example_indices(winner: Winner) -> np.ndarray:
    """Indices in `held_out` of the random examples that the slot drew.

    Drawing anew from the stored thumbnails would be biased, as they include the worst mistakes.
    """
    drawn, rows = winner.source.evidence.examples, winner.held_out.rows
    order = np.argsort(rows)
    return order[rows[order].searchsorted(drawn)]


def mistake_indices(predictions: Predictions) -> np.ndarray:
    return worst_mistakes(predictions.labels, predictions.probabilities)


def _tile(pixels: np.ndarray, winner: Winner, i: int) -> figures.Tile:
    """Of the image with this index in `held_out`."""
    predictions, classes = winner.held_out, winner.summary.classes

    def name(number: int | np.integer) -> str:
        return canvas.label(classes[int(number)], NAME_LENGTH)

    probabilities = predictions.probabilities[i]
    predicted = sorted(
        np.flatnonzero(predictions.predicted[i]), key=lambda each: -probabilities[each]
    )
    fn = np.flatnonzero(predictions.outcomes.fn[i])
    if predictions.multilabel:
        fp = predictions.outcomes.fp[i]
        lines = [
            f"{'× ' if fp[each] else ''}{name(each)} ({probabilities[each]:.0%})"
            for each in predicted
        ]
        lines += [f"missed {name(each)} ({probabilities[each]:.0%})" for each in fn]
        right = [not fp[each] for each in predicted] + [False] * len(fn)
        lines = [lines[each] for each in np.argsort(right, kind="stable")] or ["no class"]
    else:
        lines = [
            f"{name(predicted[0])} ({probabilities.max():.0%})",
            *(f"true: {name(n)}" for n in fn),
        ]
    if len(lines) > _MAX_LINES:
        lines = [*lines[:_MAX_LINES], "…"]
    caption = "\n".join([file_line(winner, predictions.rows[i]), *lines])
    return figures.Tile(pixels, caption, canvas.RED if predictions.wrong[i] else "black")
