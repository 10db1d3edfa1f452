"""The winner's predictions on single images, its kernels and its feature maps."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from orchestrator.report.document import Block, Figure, Section, Text
from orchestrator.report.figures import canvas
from orchestrator.report.figures import pictures as figures
from orchestrator.report.predictions import Predictions
from orchestrator.report.results import Results, Winner
from trainables.evidence import Pictures
from trainables.metrics import worst_mistakes

_SHOWN, _COLUMNS = 16, 8
_NAME_LENGTH, _MAX_LINES = 16, 3
_WITHHELD = (
    "The images were kept off this tracking server, so none are shown. "
    "A new sweep with `data.share_pictures: true` sends thumbnails."
)


def section(winner: Winner, results: Results) -> Section:
    pictures, kernels = winner.source.pictures, winner.source.evidence.kernels
    blocks: list[Block] = (
        [Text(_WITHHELD)] if pictures is None else [*prediction_grids(winner, pictures)]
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
    thumbnails = dict(zip(pictures.rows.tolist(), pictures.thumbnails, strict=True))
    for name, indices, caption in (
        (
            "examples",
            example_indices(winner),
            f"Random {subset} images, with answer and confidence.",
        ),
        ("mistakes", mistake_indices(held_out), f"The most confident mistakes on {subset} images."),
    ):
        tiles = [
            _tile(thumbnails[held_out.rows[i]], held_out, i, winner.summary.classes)
            for i in indices[np.isin(held_out.rows[indices], pictures.rows)][:_SHOWN]
        ]
        if tiles:
            draw = partial(figures.image_grid, figures.in_rows(tiles, _COLUMNS), 0.9, 0.42)
            key = " A × marks a class that is wrongly claimed." if held_out.multilabel else ""
            yield Figure(f"{winner.name}-{name}", caption + key, draw)
    if not held_out.wrong.any():
        yield Text(f"The winner makes no mistake on the {subset} images.")


def example_indices(winner: Winner) -> np.ndarray:
    """Indices in `held_out` of the random examples that the slot drew.

    Drawing anew from the stored thumbnails would be biased, as they include the worst mistakes.
    """
    drawn, rows = winner.source.evidence.examples, winner.held_out.rows
    order = np.argsort(rows)
    return order[rows[order].searchsorted(drawn)]


def mistake_indices(predictions: Predictions) -> np.ndarray:
    return worst_mistakes(predictions.labels, predictions.probabilities)


def _tile(
    pixels: np.ndarray, predictions: Predictions, i: int, classes: Sequence[str]
) -> figures.Tile:
    def name(number: int | np.integer) -> str:
        return canvas.label(classes[int(number)], _NAME_LENGTH)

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
    return figures.Tile(pixels, "\n".join(lines), canvas.RED if predictions.wrong[i] else "black")
