"""A CSV manifest: a path and one or more labels per row, and perhaps a split and a group."""

import re
import unicodedata
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from trainables.data.files import composed
from trainables.data.sheet import Row, read_rows
from trainables.data.source import PART_NAMES, Listing, Part, Source
from trainables.data.spec import DataSpec
from trainables.errors import InputError, examples, listed


@dataclass
class _Image:
    line: int
    file: Path
    part: Part
    group: str
    labels: set[str] = field(default_factory=set)


def manifest(file: Path, spec: DataSpec) -> Source:
    try:
        listing = _list(*read_rows(file, spec.columns), file.parent, spec.label_separator)
    except (InputError, OSError) as error:
        raise InputError(f"{file}: {error}") from None
    options = spec.columns.model_dump(), spec.label_separator
    return Source([file, *listing.images], lambda: listing, decodes=True, options=options)


def _list(rows: list[Row], unused: list[str], folder: Path, separator: str | None) -> Listing:
    pattern = _separator_pattern({cells["label"] for _, cells in rows}, separator)
    images: dict[str, _Image] = {}
    problems = []
    for line, cells in rows:
        written, split = cells["path"].replace("\\", "/"), cells.get("split", "train")
        if not written or split.lower() not in PART_NAMES:
            why = f"the split is '{split}', not train, val or test" if written else "no path"
            problems.append(f"line {line}: {why}")
            continue
        part, group = PART_NAMES[split.lower()], _tidy(cells.get("group", ""))
        new = _Image(line, _locate(folder, written), part, group)
        image = images.setdefault(composed(Path(written).as_posix()), new)
        if (image.part, image.group) != (part, group):
            problems.append(
                f"line {line}: {written} has another split or group in line {image.line}"
            )
        pieces = re.split(pattern, cells["label"]) if pattern else [cells["label"]]
        image.labels |= {_tidy(piece) for piece in pieces} - {""}

    several = [name for name, image in images.items() if len(image.labels) > 1]
    if not several:
        problems += [f"line {each.line}: no label" for each in images.values() if not each.labels]
    classes = sorted(set().union(*(image.labels for image in images.values())))
    problems += _near_twins(classes) + _merged_cells(list(images.values()))
    if problems or not images:
        raise InputError(listed("the manifest has problems", problems or ["it lists no images"]))

    ids = sorted(images)  # so that sorting the sheet changes no split
    ordered, numbers = [images[name] for name in ids], {name: n for n, name in enumerate(classes)}
    labels = np.zeros(
        (len(ids), len(classes)) if several else len(ids), np.int8 if several else int
    )
    for row, image in enumerate(ordered):
        if several:
            labels[row, [numbers[name] for name in image.labels]] = 1
        else:
            labels[row] = numbers[next(iter(image.labels))]
    groups = _spelt_alike([image.group for image in ordered])
    notes = _group_notes(groups, unused)
    if several:
        count = f"{len(several)} image(s) have several labels"
        notes.append(f"multi-label, because {count}, such as {several[0]}")
    return Listing(
        images=[image.file for image in ordered],
        labels=labels,
        classes=classes,
        ids=ids,
        parts=np.array([image.part for image in ordered]),
        groups=groups,
        notes=notes,
    )


def _merged_cells(images: list[_Image]) -> list[str]:
    """A spreadsheet saves a merged cell's text in its first row alone."""
    named = [image.group.casefold() for image in images if image.group]
    blank = [image.line for image in images if not image.group]
    many = len(blank) > max(len(images) / 4, 1)
    if not (many and images[0].group and len(set(named)) == len(named)):
        return []
    return [
        f"line {blank[0]}: no group, and no group has a second image. If the cells were merged, "
        "write the group in every row; if there are no groups, remove the column."
    ]


def _spelt_alike(groups: list[str]) -> list[str]:
    """P3 and p3 are one patient."""
    spellings = {name.casefold(): name for name in sorted(set(groups))}
    return [spellings[name.casefold()] for name in groups]


def _group_notes(groups: list[str], unused: list[str]) -> list[str]:
    if any(groups):
        alone = groups.count("")
        return [f"{alone:,} image(s) have no group, and count as independent"] if alone else []
    advice = "If one says which images belong together, name it as data.columns.group"
    return [f"these columns are not used: {examples(unused)}. {advice}"] if unused else []


def _tidy(text: str) -> str:
    """Any run of blanks, such as a no-break space or a padding NUL, counts as one space."""
    return " ".join(composed(text).replace("\0", " ").split())


def _locate(folder: Path, written: str) -> Path:
    if written.isascii():
        return folder / written
    spellings = [folder / unicodedata.normalize(form, written) for form in ("NFC", "NFD")]
    return next(filter(Path.exists, [folder / written, *spellings]), folder / written)


def _separator_pattern(cells: set[str], separator: str | None) -> str | None:
    """Semicolons and bars part labels. Commas do if a piece is also a whole cell elsewhere."""
    if separator is not None:
        return re.escape(separator) or None
    pieces = Counter(piece.strip() for cell in cells if "," in cell for piece in cell.split(","))
    if pieces.keys() & (cells - {""}):
        return "[;|,]"
    if any(count > 1 for count in pieces.values()):
        example = min(cell for cell in cells if "," in cell)
        raise InputError(
            f"'{example}' could be one label or several. Set data.label_separator to ',' for "
            "several, or to '' for one."
        )
    return "[;|]"


def _near_twins(classes: list[str]) -> list[str]:
    """Single letters may well differ by case alone; words that do are typing slips."""
    spellings = defaultdict(list)
    for name in classes:
        spellings[name.casefold() if len(name) > 1 else name].append(name)
    return [
        f"the labels {' and '.join(map(repr, names))} differ only in case"
        for names in spellings.values()
        if len(names) > 1
    ]
