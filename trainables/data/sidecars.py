"""Sidecars: files that give the images' groups or split, while the labels come from elsewhere."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from trainables.data.columns import find_column
from trainables.data.files import to_nfc
from trainables.data.image_search import ImageSearch
from trainables.data.manifest import Manifest, sidecar_rows
from trainables.data.source import PART_NAMES, DroppableError, Layout, Part
from trainables.data.spec import DataSpec
from trainables.data.table import Table
from trainables.errors import InputError, examples, listed, suggestion


def find_sidecars(manifests: Sequence[Manifest], spec: DataSpec) -> list[Manifest]:
    """The files with a group or split column, and lists such as `train.txt` and `test.txt`."""
    parts = {each.part for each in manifests} - {None}
    # `test.txt` alone is a split, but `test_results.csv` alone is none.
    held_out = any(PART_NAMES.get(Path(each.name).stem.lower()) for each in manifests)
    split = spec.columns.split != "" and (held_out or (Part.TRAIN in parts and len(parts) > 1))
    return [
        each
        for each in manifests
        if each.sidecar_columns(spec) or (split and each.part is not None)
    ]


def sidecars_for(table: Table, others: Sequence[Manifest], spec: DataSpec) -> list[Manifest]:
    """Those of `others` that give the groups or the split that `table` lacks."""
    whole = [each for each in others if each.part is None]
    found = []
    if "group" not in table.layout.settings.get("columns", ()) and spec.group_pattern is None:
        found += [each for each in whole if "group" in each.sidecar_columns(spec)]
    if table.rows["split"].nunique() == 1 and spec.columns.split != "":
        found += [each for each in whole if "split" in each.sidecar_columns(spec)]
        # A lone `test.csv` is not used: a competition's test ids may repeat those of training
        # images.
        lists = [each for each in others if each.part is not None]
        if (parts := {each.part for each in lists}) > {Part.TRAIN} and len(lists) == len(parts):
            found += lists
    return list({each.name: each for each in found}.values())


def with_sidecars(
    table: Table, manifests: Sequence[Manifest], search: ImageSearch, spec: DataSpec
) -> Table:
    """The table's images and labels, with the groups and the split that the files give."""
    if not table.label_files:
        _require_named_columns(manifests, spec)
    names = [each.name for each in manifests]
    shown = examples(list(map(to_nfc, names)))
    given = pd.concat([sidecar_rows(each, search, spec) for each in manifests], ignore_index=True)
    rows, notes = table.rows.copy(), list(table.notes)
    unknown = pd.Series(False, rows.index)
    roles = []
    for role in ("split", "group"):
        values = _by_file(given, role)
        own, files = rows[role].tolist(), rows["file"].tolist()
        if role == "split":
            parts = {PART_NAMES.get(each.lower()) for each in values.values()}
            if parts <= {Part.TRAIN}:
                continue
            # If only test images are listed, the unlisted ones are for training.
            must_be_listed = Part.TRAIN in parts and len(set(own)) == 1
        else:
            must_be_listed = spec.group_pattern is None
        if values:
            roles.append(role)
            merged = [values.get(file, old) for file, old in zip(files, own, strict=True)]
            rows[role] = pd.Series(merged, rows.index, dtype=object)
            unknown |= pd.Series(
                [must_be_listed and file not in values for file in files], rows.index
            )
    if not roles:
        return table
    what = " and ".join(roles)
    unknown &= rows["label"].astype(bool)
    if ids := rows["id"][unknown].tolist():
        problem = f"{len(ids):,} image(s) have no {what} in {shown}"
        if spec.unlabelled == "stop":
            advice = "Add them, or leave them out with `data.unlabelled: drop`."
            raise DroppableError(f"{problem}: {examples(ids)}. {advice}", "unlabelled")
        notes.append(f"{problem}, and are left out (see data.unlabelled): {examples(ids)}")
    return replace(
        table,
        rows=rows[~unknown],
        layout=_layout(table.layout, roles, names, spec),
        label_files=table.label_files + [each.root / each.name for each in manifests],
        notes=notes,
    )


def _layout(before: Layout, roles: list[str], names: list[str], spec: DataSpec) -> Layout:
    description, settings = before.description, dict(before.settings)
    if settings["layout"] == "class-folders":
        settings["manifests"] = names
    else:  # naming the label files would exclude the sidecars, so name none
        settings.pop("manifests", None)
    label = {role: name for role, name in settings.pop("columns", {}).items() if role == "label"}
    if columns := label | spec.columns.model_dump(exclude_none=True):
        settings["columns"] = columns
    if "group" in roles:  # replaces any groups from folders
        description = re.sub("; each folder [^;]* is a group", "", description)
        settings.pop("subfolders", None)
    shown = examples(list(map(to_nfc, names)))
    return Layout(f"{description}; {' and '.join(roles)} in {shown}", settings)


def _require_named_columns(manifests: Sequence[Manifest], spec: DataSpec) -> None:
    header = [name for each in manifests for name in each.cells.columns]
    for role in ("split", "group"):
        name = getattr(spec.columns, role)
        if name and not spec.borrowed and find_column(name, header) is None:
            raise InputError(f"data.columns.{role}: no column '{name}'. {suggestion(name, header)}")


def _by_file(given: pd.DataFrame, role: str) -> dict[str, str]:
    """Each file's split or group. Raises if two rows disagree."""
    firsts: dict[str, tuple[str, str]] = {}
    problems = []
    for file, value, place in given[["file", role, "place"]].dropna().itertuples(index=False):
        first, where = firsts.setdefault(file, (value, place))
        meant = {PART_NAMES.get(each.lower(), each.casefold()) for each in (first, value)}
        if len(meant) > 1:
            problems.append(f"{place}: another {role} than in {where}")
    if problems:
        advice = "Correct them, or name the files to read as data.manifests."
        raise InputError(f"{listed('the label files contradict each other', problems)}\n{advice}")
    return {file: value for file, (value, _) in firsts.items()}
