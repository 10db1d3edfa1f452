"""The winner at work on single images, and a look inside it."""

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
_NAME_LENGTH, _MOST_LINES = 16, 3
_WITHHELD = (
    "The images were kept off this tracking server, so none are shown. "
    "A new sweep with `data.share_pictures: true` sends thumbnails."
)


def section(winner: Winner, results: Results) -> Section:
    pictures, kernels = winner.source.pictures, winner.source.evidence.kernels
    blocks: list[Block] = [Text(_WITHHELD)] if pictures is None else [*_answers(winner, pictures)]
    if kernels.size:
        caption = "Kernels of the first convolution, each on its own scale."
        blocks.append(Figure(f"{winner.name}-kernels", caption, partial(figures.kernels, kernels)))
    if pictures is not None and len(pictures.maps):
        image = pictures.thumbnails[pictures.rows == pictures.mapped_row][0]
        caption = "One image going forward: the first feature maps of each layer shown."
        draw = partial(figures.feature_maps, image, pictures.map_names.tolist(), pictures.maps)
        blocks.append(Figure(f"{winner.name}-feature-maps", caption, draw))
    return Section("Pictures", blocks)


def _answers(winner: Winner, pictures: Pictures) -> Iterator[Block]:
    held_out, side = winner.held_out, winner.held_out_name
    thumbnails = dict(zip(pictures.rows.tolist(), pictures.thumbnails, strict=True))
    for name, places, caption in (
        ("examples", example_places(winner), f"Random {side} images, with answer and confidence."),
        ("mistakes", mistake_places(held_out), f"The most confident mistakes on {side} images."),
    ):
        tiles = [
            _tile(thumbnails[held_out.rows[at]], held_out, at, winner.summary.classes)
            for at in places[np.isin(held_out.rows[places], pictures.rows)][:_SHOWN]
        ]
        if tiles:
            draw = partial(figures.sheet, figures.in_rows(tiles, _COLUMNS), 0.9, 0.42)
            key = " A × marks a class that is wrongly claimed." * held_out.multilabel
            yield Figure(f"{winner.name}-{name}", caption + key, draw)
    if not held_out.wrong.any():
        yield Text(f"The winner makes no mistake on the {side} images.")


def example_places(winner: Winner) -> np.ndarray:
    """In `held_out`, by the draw that chose the thumbnails; among all of those, mistakes abound."""
    drawn, rows = winner.source.evidence.examples, winner.held_out.rows
    order = np.argsort(rows)
    return order[rows[order].searchsorted(drawn)]


def mistake_places(predictions: Predictions) -> np.ndarray:
    return worst_mistakes(predictions.labels, predictions.probabilities)


def _tile(
    pixels: np.ndarray, answers: Predictions, at: int, classes: Sequence[str]
) -> figures.Tile:
    def name(number: int | np.integer) -> str:
        return canvas.label(classes[int(number)], _NAME_LENGTH)

    chances = answers.probabilities[at]
    claimed = sorted(np.flatnonzero(answers.claimed[at]), key=lambda each: -chances[each])
    missed = np.flatnonzero(answers.outcomes.fn[at])
    if answers.multilabel:
        false = answers.outcomes.fp[at]
        lines = [
            f"{'× ' if false[each] else ''}{name(each)} ({chances[each]:.0%})" for each in claimed
        ]
        lines += [f"missed {name(each)} ({chances[each]:.0%})" for each in missed]
        right = [not false[each] for each in claimed] + [False] * len(missed)
        lines = [lines[each] for each in np.argsort(right, kind="stable")] or ["no class"]
    else:
        lines = [f"{name(claimed[0])} ({chances.max():.0%})", *(f"true: {name(n)}" for n in missed)]
    lines = [*lines[:_MOST_LINES], *["…"] * (len(lines) > _MOST_LINES)]
    return figures.Tile(pixels, "\n".join(lines), canvas.RED if answers.wrong[at] else "black")
