"""The winner class by class."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from orchestrator.report import cells
from orchestrator.report.document import Block, Entry, Figure, Section, Table, Text, as_cell
from orchestrator.report.figures import classes as figures
from orchestrator.report.results import Results, Winner
from orchestrator.wording import plural

_EXTREMES = 5
_PAIRS = 10


def section(winner: Winner, results: Results) -> Section:
    blocks: list[Block] = [*_extremes(winner), _per_class(winner), *_confused_pairs(winner)]
    if not winner.best.test:
        text = "With no test set, what follows is from the validation images that chose the winner."
        blocks.insert(0, Text(text, "warning"))
    return Section("Classes", [*blocks, *confusion(winner), *_roc(winner)])


def _extremes(winner: Winner) -> Iterator[Text]:
    counts, classes = winner.held_out.counts, winner.summary.classes
    f1 = counts.f1
    order = [i for i in np.argsort(-f1, kind="stable") if counts.positives[i]]
    if len(set(f1[order])) < 2:
        return
    shown = min(_EXTREMES, len(order) // 2)
    strongest = [i for i in order[:shown] if f1[i] > f1[order[-1]]]
    weakest = [i for i in order[::-1][:shown] if f1[i] < f1[order[0]]]
    for word, indices in (("Strongest", strongest), ("Weakest", weakest)):
        named = ", ".join(f"{classes[i]} ({f1[i]:.1%})" for i in indices)
        yield Text(f"{word} classes by F1: {named}.")


def _per_class(winner: Winner) -> Table:
    held_out, subset = winner.held_out, winner.held_out_name.capitalize()
    counts = held_out.counts
    seen = counts.positives + counts.fp > 0
    shares = {
        "Train accuracy": winner.train.class_accuracy,
        f"{subset} accuracy": held_out.class_accuracy,
        "Precision": np.where(seen, counts.precision, np.nan),
        "Recall": np.where(seen, counts.recall, np.nan),
        "F1": np.where(seen, counts.f1, np.nan),
    }
    records: list[dict[str, Entry]] = [
        {
            "Class": name,
            f"{subset} images": cells.count(counts.positives[i]),
            **{title: cells.share(values[i]) for title, values in shares.items()},
            "AUC": cells.score("auc", held_out.class_auc[i]),
        }
        for i, name in enumerate(winner.summary.classes)
    ]
    meaning = "the right share of its images, so it equals its recall"
    if held_out.multilabel:
        meaning = "the right share of its yes-or-no answers"
    note = (
        f"A class's accuracy is {meaning}. Train accuracy is the final model's, on "
        f"{len(winner.train):,} of its {plural(winner.best.training_images, 'training image')}."
    )
    return Table.of(f"{winner.name}-classes", "Scores by class", records, [note])


def _confused_pairs(winner: Winner) -> Iterator[Table]:
    held_out, classes = winner.held_out, winner.summary.classes
    matrix = held_out.confusions
    indices = np.unravel_index(np.argsort(-matrix, axis=None, kind="stable")[:_PAIRS], matrix.shape)
    records: list[dict[str, Entry]] = [
        {
            "True class": classes[true],
            "Taken for": classes[predicted],
            "Images": cells.count(matrix[true, predicted]),
            "Share of the true class": cells.share(
                matrix[true, predicted] / held_out.counts.positives[true]
            ),
        }
        for true, predicted in zip(*indices, strict=True)
        if matrix[true, predicted]
    ]
    note = "Images in which one class was missed and the other wrongly claimed."
    notes = [note] if held_out.multilabel else []
    if records:
        yield Table.of(f"{winner.name}-confused-pairs", "The most confused pairs", records, notes)


def confusion(winner: Winner) -> Iterator[Block]:
    held_out, classes, name = winner.held_out, winner.summary.classes, f"{winner.name}-confusion"
    images = plural(len(held_out), f"{winner.held_out_name} image")
    if held_out.multilabel:
        header = ["Class", "Found", "Missed", "Wrongly claimed", "Rightly left out"]
        numbers, caption = np.array(held_out.counts).T, f"Each class's answers on {images}."
        draw = partial(figures.outcomes, held_out.counts, classes)
    else:
        header = ["True class", *classes]
        numbers, caption = held_out.confusion_matrix, f"The confusion matrix of {images}."
        draw = partial(figures.confusion, numbers, classes)
    if len(classes) <= figures.MAX_NAMED_CLASSES or held_out.multilabel:
        rows = [
            [as_cell(c), *map(cells.count, row)] for c, row in zip(classes, numbers, strict=True)
        ]
        yield Table(
            name, "The confusion counts", header, rows, shown=None if held_out.multilabel else 0
        )
    yield Figure(name, caption, draw)


def _roc(winner: Winner) -> Iterator[Figure]:
    held_out, classes = winner.held_out, winner.summary.classes
    caption = "ROC curves, each class against the rest."
    if len(classes) > figures.MAX_NAMED_CURVES:
        caption += f" The {figures.MAX_NAMED_CURVES} with the lowest AUC are named."
    if any(held_out.rocs):
        yield Figure(f"{winner.name}-roc", caption, partial(figures.roc, held_out, classes))
