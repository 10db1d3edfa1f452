"""The one table that every layout of image files becomes, and the checks on it."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from trainables.data import labels as labelling
from trainables.data.files import tidy
from trainables.data.source import PART_NAMES, DroppableError, Layout, Listing, Part
from trainables.data.spec import DataSpec, as_list
from trainables.errors import InputError, examples, listed, suggestion

_RARE_SHARE = 0.05  # if a smaller share of images has several labels, they may be mistakes


@dataclass
class Table:
    """A row per mention of an image, in the order that the images will have.

    id     the image's path within the data
    file   where it lies
    label  a cell's text, which may hold several labels, or a tuple of labels
    split  train, val or test, in any usual spelling
    group  "" for none
    place  what a message calls the row, such as `line 7`
    """

    rows: pd.DataFrame
    layout: Layout
    origin: Path  # what a message calls the whole table
    label_files: list[Path] = field(default_factory=list)
    cells: pd.DataFrame = field(default_factory=pd.DataFrame)  # the columns that `keep` names
    notes: list[str] = field(default_factory=list)
    no_label: str = "no label"  # what is wrong with a row that has none


def make_rows(count: int, **columns: Any) -> pd.DataFrame:
    """A Table's rows. The dtype is object, as Arrow's strings cannot hold every file name."""
    columns = {"label": "", "split": "train", "group": ""} | columns
    return pd.DataFrame(
        {name: pd.Series(each, range(count), dtype=object) for name, each in columns.items()}
    )


def by_value(column: pd.Series, change: Callable[[Any], Any]) -> pd.Series:
    """`column.map(change)`, worked out once for each distinct value."""
    values = column.tolist()
    changed = {value: change(value) for value in set(values)}
    return pd.Series([changed[value] for value in values], column.index, dtype=object)


def to_listing(table: Table, spec: DataSpec) -> Listing:
    checks = _Checks(table, spec)
    checks.keep_wanted_rows()
    checks.apply_patterns()
    checks.read_labels()
    checks.read_splits_and_groups()
    checks.drop_placeholder_tests()
    checks.join_repeated_images()
    multilabel = checks.decide_multilabel()
    checks.require_labels(multilabel)
    checks.require_files()
    checks.drop_rare_classes(multilabel)
    return checks.listing(multilabel)


class _Checks:
    """Each step changes `rows`, and says in `notes` what it left out."""

    def __init__(self, table: Table, spec: DataSpec) -> None:
        self.table, self.spec = table, spec
        self.rows, self.notes = table.rows.copy(), list(table.notes)
        self.has_several = False  # whether some cell plainly lists several labels
        self.doubtful: list[str] = []  # cells such as `None` that were taken for no label

    def keep_wanted_rows(self) -> None:
        for name, given in (self.spec.keep or {}).items():
            source = self.table.cells if name in self.table.cells else self.table.rows
            if source is self.table.rows and name not in ("label", "split", "group"):
                if not self.spec.borrowed:
                    raise InputError(f"data.keep: {self.table.origin} has no column '{name}'")
                self.notes.append(f"there is no column '{name}', so data.keep does not apply")
                continue
            cells = by_value(source[name], _as_cell)
            wanted = {labelling.comparable(value): value for value in as_list(given)}
            found = by_value(cells, labelling.comparable)
            absent = sorted(wanted.keys() - set(found))
            if absent and not self.spec.borrowed:
                value = wanted[absent[0]]
                hint = suggestion(value, set(cells))
                raise InputError(f"data.keep.{name}: no row has the value '{value}'. {hint}")
            unwanted = ~found.isin(list(wanted))[self.rows.index]
            self._drop(unwanted, f"their {name} is not one that data.keep names")

    def apply_patterns(self) -> None:
        if (pattern := self.spec.label_pattern) is not None:
            found = [labelling.in_name(pattern, each) for each in self.rows["id"]]
            if not self.spec.borrowed or not any(self.rows["label"]):
                self.rows["label"] = pd.Series(found, self.rows.index, dtype=object)
        if (pattern := self.spec.group_pattern) is not None:
            found = [labelling.in_name(pattern, each) for each in self.rows["id"]]
            groups = pd.Series(found, self.rows.index, dtype=object)
            if not self.spec.borrowed:
                self._refuse(groups == "", "the name does not match data.group_pattern")
            self.rows["group"] = groups.where(groups != "", self.rows["group"])

    def read_labels(self) -> None:
        try:
            parsed = labelling.parse(set(self.rows["label"].tolist()), self.spec.label_separator)
        except InputError as error:
            raise InputError(f"{self.table.origin}: {error}") from None
        self.rows["label"] = by_value(self.rows["label"], parsed.labels.__getitem__)
        self.has_several, self.doubtful = parsed.has_several, parsed.doubtful
        self.notes += parsed.notes

    def read_splits_and_groups(self) -> None:
        rows = self.rows
        self._refuse(rows["id"] == "", "no path")
        parts = by_value(rows["split"], lambda name: PART_NAMES.get(name.lower()))
        unknown = rows[parts.isna()]
        self._raise_if_any(
            (
                f"{place}: the split is '{split}', not train, val or test"
                for place, split in zip(unknown["place"], unknown["split"], strict=True)
            ),
            "Correct them, choose rows with data.keep, or set data.columns.split to ''.",
        )
        groups = by_value(rows["group"], tidy)
        self._refuse_merged_cells(groups)
        # Not when pooled: older sweeps that stored a group such as `NA` are read that way, and must
        # keep their split.
        written = self.table.label_files and self.spec.subfolders != "pooled"
        if written and (missing := labelling.missing_groups(set(groups.tolist()))):
            self.notes.append(f"'{min(missing)}' names no group, and is read as an empty cell")
            groups = by_value(groups, lambda name: "" if name in missing else name)
        # P3 and p3 are one patient, and so are 3 and 3.0.
        names = sorted(set(groups.tolist()))
        plain = labelling.whole_numbers(names)
        spellings = {plain[name].casefold(): plain[name] for name in names}
        rows["part"] = parts.astype(int)
        rows["group"] = by_value(groups, lambda name: spellings[plain[name].casefold()])

    def drop_placeholder_tests(self) -> None:
        """Drop or refuse a test part whose images all have a placeholder label, such as -1."""
        tested = self.rows["part"] == Part.TEST
        found, others = (set(self.rows["label"][each].tolist()) for each in (tested, ~tested))
        if (label := labelling.placeholder(found, others)) is None:
            return
        if self.spec.unlabelled == "stop":
            problem = f"the test part looks unlabelled, as it is all '{label}'"
            advice = "Give them labels, or leave them out with `data.unlabelled: drop`."
            raise DroppableError(self._message([problem], advice), "unlabelled")
        self._drop(tested, "the test part looks unlabelled (see data.unlabelled)")

    def join_repeated_images(self) -> None:
        """One row per image, with the labels of all its rows."""
        repeated = self.rows[self.rows["id"].duplicated(keep=False)]
        firsts: dict[str, Any] = {}
        labels: dict[int, labelling.Labels] = {}
        places, problems = {}, []
        for row in repeated.itertuples():
            first = firsts.setdefault(row.id, row)
            if (row.part, row.group) != (first.part, first.group):
                problems.append(
                    f"{row.place}: {row.id} has another split or group in {first.place}"
                )
            labels[first.Index] = tuple(sorted({*labels.get(first.Index, ()), *row.label}))
            if row.label != first.label:
                places[first.Index] = f"{first.place} and {row.place}"
        self._raise_if_any(problems)
        if firsts:
            self.rows = self.rows.drop_duplicates("id").copy()
            for name, changes in (("label", labels), ("place", places)):
                values = [changes.get(at, old) for at, old in self.rows[name].items()]
                self.rows[name] = pd.Series(values, self.rows.index, dtype=object)

    def decide_multilabel(self) -> bool:
        several = self._label_counts() > 1
        if self.spec.multilabel is False:
            self._drop(several, "they have several labels, and data.multilabel is false")
        if self.spec.multilabel is not None or not several.any():
            return bool(self.spec.multilabel)
        count, odd = int(several.sum()), self.rows[several]
        rare = count < _RARE_SHARE * len(several) or (count == 1 and len(several) >= 10)
        if rare and not self.has_several:
            self._raise_if_any(
                (f"{row.place}: {row.id} is {' and '.join(row.label)}" for row in odd.itertuples()),
                f"Only {count} of {len(several):,} images have several labels. Correct them, or "
                "set data.multilabel to false to leave them out, or to true if they are meant.",
            )
        first = odd["id"].iloc[0]
        self.notes.append(
            f"multi-label, because {count} image(s) have several labels, such as {first}"
        )
        return True

    def require_labels(self, multilabel: bool) -> None:
        blank = self._label_counts() == 0
        tested = self.rows["part"] == Part.TEST
        hidden = tested & bool(blank[tested].all() and not blank.all())  # as in a competition
        if multilabel and self.spec.unlabelled == "stop":
            if (blank & ~hidden).any():
                count = (blank & ~hidden).sum()
                self.notes.append(f"{count:,} image(s) have no label, and count as of no class")
            blank = hidden
        if self.spec.unlabelled == "stop" and blank.any():
            advice = "Give them labels, or leave them out with `data.unlabelled: drop`."
            if self.doubtful:
                advice += (
                    f" Among numbers, '{self.doubtful[0]}' is read as no label. If it is a class, "
                    "set data.label_separator to '', which takes each cell as it is written."
                )
            message = self._message(self._lines(blank, self.table.no_label), advice)
            raise DroppableError(message, "unlabelled", expected=blank.equals(hidden))
        self._drop(blank, "they have no label (see data.unlabelled)")

    def require_files(self) -> None:
        files = self.rows["file"].tolist()
        missing = pd.Series([not os.path.lexists(each) for each in files], self.rows.index, bool)
        if self.spec.missing_files == "stop" and missing.any():
            lines = [f"{file}: No such file" for file in self.rows["file"][missing]]
            if missing.all():
                self._raise_if_any(lines, "None exists. Name the images' folder as data.images.")
            advice = "Restore them, or leave their rows out with `data.missing_files: drop`."
            raise DroppableError(self._message(lines, advice), "missing_files")
        self._drop(missing, "their files are missing (see data.missing_files)")

    def drop_rare_classes(self, multilabel: bool) -> None:
        if (least := self.spec.min_class_images) is None:
            return
        counts = self.rows["label"].explode().value_counts()
        if not (rare := set(counts.index[counts < least])):
            return
        self.notes.append(
            f"{len(rare):,} class(es) have fewer than {least} images, and are left out: "
            + examples(sorted(rare))
        )
        self.rows["label"] = by_value(
            self.rows["label"], lambda labels: tuple(each for each in labels if each not in rare)
        )
        if not multilabel:
            self._drop(self._label_counts() == 0, "their class is rare")

    def listing(self, multilabel: bool) -> Listing:
        if self.rows.empty:
            self._raise_if_any(
                ["no image is left" if len(self.table.rows) else "it lists no images"]
            )
        labels, groups = self.rows["label"].tolist(), self.rows["group"].tolist()
        classes = sorted(set().union(*set(labels)))
        self._raise_if_any(labelling.misspelt_classes(classes))
        if not classes:
            self._raise_if_any(["no image has a label"])
        if any(groups) and (alone := groups.count("")):
            self.notes.append(f"{alone:,} image(s) have no group, and count as independent")
        return Listing(
            images=[Path(file) for file in self.rows["file"].tolist()],
            labels=labelling.encode(labels, classes, multilabel),
            classes=classes,
            ids=self.rows["id"].tolist(),
            parts=self.rows["part"].to_numpy(),
            groups=groups if any(groups) else None,
            notes=self.notes,
        )

    def _refuse_merged_cells(self, groups: pd.Series) -> None:
        """Raise if group cells look merged: a spreadsheet saves their text in one row only."""
        written = groups.sort_index()[~self.rows["id"].sort_index().duplicated()]
        named, blank = written[written != ""], written.index[written == ""]
        many = len(blank) > max(len(written) / 4, 1)
        unique = many and by_value(named, str.casefold).is_unique
        if self.table.label_files and unique and written.iloc[0]:
            self._raise_if_any(
                [f"{self.rows['place'][blank[0]]}: no group, and no group has a second image"],
                "If the cells were merged, write the group in every row; if there are no groups, "
                "set data.columns.group to ''.",
            )

    def _label_counts(self) -> pd.Series:
        return pd.Series(np.fromiter(map(len, self.rows["label"].tolist()), int), self.rows.index)

    def _drop(self, unwanted: pd.Series, reason: str) -> None:
        if unwanted.any():
            ids = self.rows["id"][unwanted].tolist()
            self.notes.append(f"{len(ids):,} image(s) are left out, as {reason}: {examples(ids)}")
            self.rows = self.rows[~unwanted].copy()

    def _lines(self, faulty: pd.Series, reason: str) -> list[str]:
        return [f"{place}: {reason}" for place in self.rows["place"][faulty].sort_index()]

    def _refuse(self, faulty: pd.Series, reason: str) -> None:
        self._raise_if_any(self._lines(faulty, reason))

    def _raise_if_any(self, problems: Iterable[str], advice: str = "") -> None:
        if problems := list(problems):
            raise InputError(self._message(problems, advice))

    def _message(self, problems: list[str], advice: str) -> str:
        return f"{listed(f'{self.table.origin} has problems', problems)}\n{advice}".strip()


def _as_cell(value: str | tuple[str, ...]) -> str:
    return value if isinstance(value, str) else ";".join(value)
