"""The winner's answer for each image, and the labels that look wrong."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from orchestrator.report import cells
from orchestrator.report.document import Block, Entry, Figure, Listing, Section, Table, Text
from orchestrator.report.figures import canvas
from orchestrator.report.figures import pictures as figures
from orchestrator.report.predictions import Predictions
from orchestrator.report.results import Results, Winner
from orchestrator.report.sections.pictures import NAME_LENGTH, SHOWN, file_line, grid_of
from orchestrator.wording import plural
from trainables.label_errors import Suspects


def section(winner: Winner, results: Results) -> Section:
    return Section("Image by image", [_predictions(winner), *_suspects(winner)])


def _predictions(winner: Winner) -> Listing:
    evidence, classes = winner.source.evidence, np.array(winner.summary.classes)
    rows: list[Sequence[float | str]] = []
    for split, part in (("validation", winner.validation), ("test", winner.test)):
        folds = (evidence.fold_ids[part.rows] + 1).tolist()
        columns = (
            evidence.ids[part.rows].tolist(),
            _names(part.truth == 1, classes),
            _names(part.predicted, classes),
            part.confidence.tolist(),
            np.where(part.wrong, "no", "yes").tolist(),
            [split] * len(part),
            folds if split == "validation" else [""] * len(part),
        )
        rows += zip(*columns, strict=True)
    header = ["file", "label", "prediction", "confidence", "correct", "split", "fold"]
    caption = "The answer for each validation and test image"
    return Listing(f"{winner.name}-predictions", caption, header, rows)


def _names(flags: np.ndarray, classes: np.ndarray) -> list[str]:
    return ["; ".join(classes[row]) for row in flags]


def _suspects(winner: Winner) -> Iterator[Block]:
    validation, suspects = winner.validation, winner.suspects
    images = plural(len(validation), "validation image")
    if not (count := len(suspects.indices)):
        yield Text(f"No label looks wrong among the {images}.")
        return
    yield Text(
        f"{count:,} of the {images} may have a wrong label: a model that did not train on the "
        "image is sure of another answer. Some are only hard, so look at each before you change it."
    )
    records = _records(winner, validation, suspects)
    name = f"{winner.name}-suspected-labels"
    yield Table.of(name, "Labels that may be wrong, the likeliest first", records, shown=SHOWN)
    if (pictures := winner.source.pictures) is None:
        return
    thumbnails = pictures.by_row
    tiles = [
        figures.Tile(thumbnails[row], _caption(winner, row, record))
        for row, record in zip(validation.rows[suspects.indices[:SHOWN]], records, strict=False)
        if row in thumbnails
    ]
    if tiles:
        yield Figure(name, "The images whose labels are most in doubt.", partial(grid_of, tiles))


def _records(winner: Winner, validation: Predictions, suspects: Suspects) -> list[dict[str, Entry]]:
    classes, ids = np.array(winner.summary.classes), winner.source.evidence.ids
    present = validation.truth[suspects.indices] == 1
    records: list[dict[str, Entry]] = []
    for index, other, confidence, has, label in zip(
        *suspects, present, _names(present, classes), strict=True
    ):
        change = ("remove " if has[other] else "add ") if validation.multilabel else ""
        records.append(
            {
                "File": str(ids[validation.rows[index]]),
                "Label": label or "(none)",
                "Suggestion": f"{change}{classes[other]}",
                "Confidence": cells.share(confidence),
            }
        )
    return records


def _caption(winner: Winner, row: int, record: dict[str, Entry]) -> str:
    label, suggestion = (
        canvas.label(str(record[key]), NAME_LENGTH) for key in ("Label", "Suggestion")
    )
    return f"{file_line(winner, row)}\nlabel: {label}\nrather: {suggestion}"
