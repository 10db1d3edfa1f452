"""The winner's calibration, and its coverage and leakage at confidence thresholds."""

from functools import partial

from orchestrator.report import cells
from orchestrator.report.document import Block, Entry, Figure, Section, Table, Text
from orchestrator.report.figures import confidence as figures
from orchestrator.report.predictions import Predictions
from orchestrator.report.results import Results, Winner
from orchestrator.report.stats.threshold import RISK, choose_threshold, images_needed
from orchestrator.scores.sample_size import effective_size
from orchestrator.wording import plural

_THRESHOLDS = (0.0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


def section(winner: Winner, results: Results) -> Section:
    limit, held_out, validation = results.options.max_leakage, winner.held_out, winner.validation
    chosen = None
    blocks: list[Block] = []
    if limit is not None:
        chosen = choose_threshold(
            validation.labels, validation.probabilities, validation.groups, limit
        )
        blocks.append(
            _not_certified(winner, limit) if chosen is None else _certified(winner, limit, chosen)
        )
    caption = "Coverage, overkill and leakage as the threshold rises."
    caption += "" if chosen is None else " Black marks the certified threshold."
    coverage = Figure(
        f"{winner.name}-coverage", caption, partial(figures.coverage, held_out, chosen, limit)
    )
    return Section("Confidence", [*blocks, _table(winner, chosen), coverage, _calibration(winner)])


def _certified(winner: Winner, limit: float, chosen: float) -> Text:
    measured, exceeded = "There is no test set to measure it on.", False
    if winner.best.test:
        coverage, leakage = winner.test.at_threshold(chosen)
        exceeded = leakage > limit
        measured = f"On the test images, coverage is {coverage:.2%} and leakage {leakage:.2%}"
        measured += ", which is above the limit." if exceeded else "."
    text = (
        f"{winner.name}: {plural(len(winner.validation), 'validation image')} certify, with "
        f"{1 - RISK:.0%} confidence, that a threshold of {chosen:.6g} keeps leakage within "
        f"{100 * limit:g}%. {measured}"
    )
    return Text(text, "warning" if exceeded else "verdict", main=True)


def _not_certified(winner: Winner, limit: float) -> Text:
    images, needed = len(winner.validation), images_needed(limit)
    why = "given the mistakes among the model's most confident answers"
    if (size := effective_size(winner.validation.groups)) < needed:
        why = f"as even without a mistake it takes {needed:,}"
        if winner.validation.grouped:
            why += f", and in their groups these count as {size:,.0f}"
    text = (
        f"{winner.name}: no threshold can be certified for leakage within {100 * limit:g}%. The "
        f"data is too little at {plural(images, 'validation image')}, {why}."
    )
    return Text(text, "warning", main=True)


def _table(winner: Winner, chosen: float | None) -> Table:
    held_out = winner.held_out
    thresholds = sorted({*_THRESHOLDS, *([] if chosen is None else [chosen])})
    notes = [
        "An image is decided when its confidence is at or above the threshold. Coverage is the "
        "decided share, leakage the wrong share of those, and overkill the share left to a person."
    ]
    if held_out.multilabel:
        notes.append(
            "An image is as confident as its least certain class, and wrong if any class is."
        )
    records = [_record(held_out, each, each == chosen) for each in thresholds]
    caption = f"Deciding only when confident, on the {winner.held_out_name} images"
    return Table.of(f"{winner.name}-coverage", caption, records, notes)


def _record(predictions: Predictions, threshold: float, chosen: bool) -> dict[str, Entry]:
    coverage, leakage = predictions.at_threshold(threshold)
    return {
        "Threshold": cells.number(threshold, ".6g" if chosen else ".2f"),
        "Decided": cells.count(round(coverage * len(predictions))),
        "Coverage": cells.share(coverage),
        "Accuracy": cells.share(1 - leakage if coverage else None),
        "Leakage": cells.share(leakage if coverage else None),
        "Overkill": cells.share(1 - coverage),
        "Certified": "yes" if chosen else None,
    }


def _calibration(winner: Winner) -> Figure:
    held_out = winner.held_out
    # The error bars assume independence, which groups and several labels an image both break.
    bars = not (held_out.grouped or held_out.multilabel)
    intervals = ", with 95% intervals" if bars else ""
    caption = (
        f"Calibration on the {winner.held_out_name} images{intervals}. The "
        f"expected calibration error is {held_out.reliability.error:.2%}."
    )
    draw = partial(figures.calibration, held_out.reliability, held_out.multilabel, bars)
    return Figure(f"{winner.name}-calibration", caption, draw)
