"""The images: how many of each class are in each split, and what they look like."""

from collections.abc import Iterator

import numpy as np

from orchestrator.report import cells
from orchestrator.report.document import Block, Entry, Figure, Section, Table, Text
from orchestrator.report.figures import canvas
from orchestrator.report.figures.pictures import Tile, image_grid, in_rows
from orchestrator.report.results import Results, Winner, group_by, number_duplicates
from orchestrator.wording import plural
from trainables.data.splits import TEST, TRAIN_ONLY
from trainables.evidence import Evidence, Pictures

_MAX_ROWS = 15  # classes up to which each has a row of samples
_SAMPLES = 8
_LINE_LENGTH = 14


def section(results: Results) -> Section:
    groups = group_by(results.winners, _split)
    names = number_duplicates([group[0].summary.data.name for group in groups], "split")
    parts = [Section(n, list(_blocks(n, group))) for n, group in zip(names, groups, strict=True)]
    return Section("Data", sections=parts, folded=True)


def _split(winner: Winner) -> tuple[str, bytes]:
    return winner.summary.data.fingerprint, winner.source.evidence.fold_ids.tobytes()


def _blocks(name: str, winners: list[Winner]) -> Iterator[Block]:
    summary, evidence = winners[0].summary, winners[0].source.evidence
    part = "" if summary.data.complete else " These images are only a part of the data set."
    yield Text(f"Used by {cells.joined([winner.name for winner in winners])}.{part}")
    yield from (Text(note, "warning") for note in summary.data.notes)
    for winner in winners:
        if left_out := int((evidence.fold_ids == TEST).sum()) - len(winner.test):
            yield Text(f"{winner.name} leaves {plural(left_out, 'test image')} out of its score.")
    yield _counts(name, evidence, summary.classes, summary.study.data.folds)
    for winner in winners:
        if (pictures := winner.source.pictures) is not None:
            yield from _samples(name, pictures, winner)
            break


def _counts(name: str, evidence: Evidence, classes: list[str], folds: int) -> Table:
    fold_ids, labels = evidence.fold_ids, evidence.labels
    splits = {"Train": fold_ids == TRAIN_ONLY, "Validation": fold_ids == 0}
    if folds > 1:
        splits = {f"Train and validation ({folds} folds)": fold_ids >= 0}
    splits |= {"Test": fold_ids == TEST, "All": fold_ids >= TEST}
    columns = {
        title: [*_class_counts(labels[rows], len(classes)), rows.sum()]
        for title, rows in splits.items()
        if rows.any()
    }
    records: list[dict[str, Entry]] = [
        {"Class": label, **{title: cells.count(counts[i]) for title, counts in columns.items()}}
        for i, label in enumerate([*classes, "All images"])
    ]
    notes = ["An image may have several classes, or none."] if labels.ndim == 2 else []
    return Table.of(f"data-{name}", f"{name}: images of each class", records, notes)


def _class_counts(labels: np.ndarray, classes: int) -> np.ndarray:
    return (labels == 1).sum(0) if labels.ndim == 2 else np.bincount(labels, minlength=classes)


def _wrapped(label: str) -> str:
    """If long, on two lines, broken after the separator that is nearest to the middle."""
    text = canvas.label(label, 2 * _LINE_LENGTH)
    if len(text) <= _LINE_LENGTH:
        return text
    breaks = [i + 1 for i, each in enumerate(text[:-1]) if each in " _-/"] or [len(text) // 2]
    i = min(breaks, key=lambda i: abs(2 * i - len(text)))
    return f"{text[:i]}\n{text[i:]}"


def _samples(name: str, pictures: Pictures, winner: Winner) -> Iterator[Figure]:
    suspected = winner.validation.rows[winner.suspects.indices]
    trained = np.isin(pictures.rows, winner.train.rows) & ~np.isin(pictures.rows, suspected)
    labels, thumbnails = (
        winner.source.evidence.labels[pictures.rows[trained]],
        pictures.thumbnails[trained],
    )
    samples = [
        (label, thumbnails[has][:_SAMPLES])
        for i, label in enumerate(winner.summary.classes)
        if (has := labels[:, i] == 1 if labels.ndim == 2 else labels == i).any()
    ]
    caption = f"Training images of {name}, by class."
    if len(samples) > _MAX_ROWS:
        tiles = [Tile(images[0], _wrapped(label)) for label, images in samples]
        yield Figure(f"samples-{name}", caption, lambda: image_grid(in_rows(tiles, 13), 0.62, 0.22))
    elif samples:
        rows = [[Tile(image) for image in images] for _, images in samples]
        names = [canvas.label(label) for label, _ in samples]
        yield Figure(f"samples-{name}", caption, lambda: image_grid(rows, 0.45, names=names))
