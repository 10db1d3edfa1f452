"""Which of a manifest's columns holds the image, the label, the split and the group."""

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product

import pandas as pd

from trainables.data.files import has_image_ending, tidy, to_nfc
from trainables.data.spec import Columns, DataSpec, as_list
from trainables.errors import InputError, suggestion

_GROUPS = ("group", "patient", "subject", "participant", "video")
_IDS = ("", "id", "no", "nr", "num", "number", "code")
_USUAL = {
    "path": "path file filename filepath image images img imagepath imgpath imagename imagefile",
    "label": "label labels class classes classname category categories target tags tag diagnosis",
    "split": "split set subset partition",
    "group": " ".join([*map("".join, product(_GROUPS, _IDS)), "partid", "lesionid"]),
}
# Fallback names for the path and label columns, tried in order if none is in _USUAL.
_ID_NAMES = "imageid imgid imgname imageindex fileid photoid isicid fname idcode id name"
_LABEL_NAMES = "labelname classlabel labelid classid categoryid findinglabels dx"
_PRESENT, _ABSENT = {"1", "1.0", "true"}, {"0", "0.0", "false"}
_SAMPLE = 200
_SHOWN_CHOICES = 20


class UnclearLabelError(InputError):
    """The file lists images, but no column is plainly their label."""


class RivalLabelsError(InputError):
    """Several columns have a label's usual name."""


class NoPathError(InputError):
    """The table is about something other than images."""


@dataclass(frozen=True)
class Roles:
    """What each of a manifest's columns holds."""

    path: str
    labels: list[str]  # one column of labels, or one column of 1 and 0 for each class
    split: str | None
    group: str | None
    unused: list[str]
    sure: bool  # false if the label column was chosen only because no other was left

    def settings(self) -> dict[str, str | list[str]]:
        """The value of `data.columns` that selects these columns.

        Per-class columns of 1 and 0 are left out, as they may differ from file to file.
        """
        label = self.labels[0] if len(self.labels) == 1 else None
        named = {"path": self.path, "label": label, "split": self.split, "group": self.group}
        return {role: name for role, name in named.items() if name}


def plain(name: str) -> str:
    return re.sub(r"[\W_]", "", to_nfc(name).casefold())


@functools.cache
def usual_names() -> frozenset[str]:
    return frozenset(" ".join([*_USUAL.values(), _ID_NAMES, _LABEL_NAMES]).split())


def names_path_and_label(header: Sequence[str], columns: Columns) -> bool:
    names = set(map(plain, header))
    path = {*map(plain, as_list(columns.path)), *_USUAL["path"].split(), *_ID_NAMES.split()}
    label = {*map(plain, as_list(columns.label)), *_USUAL["label"].split()}
    # A number names a column of a file that has no header.
    names = {name for name in names if name and not name.isdigit()}
    return bool(names & path and names & label and len(names & (path | label)) > 1)


def find_column(name: str, header: Sequence[str]) -> str | None:
    matches = [each for each in header if each == name or plain(each) == plain(name) != ""]
    return name if name in matches else next(iter(matches), None)


def path_column(cells: pd.DataFrame, spec: DataSpec, is_image: Callable[[str], bool]) -> str:
    """The column that identifies the images, found by its name or else by its values.

    `is_image` says whether a cell's text is the name of an image in the data.
    """
    header = list(cells.columns)
    if named := _named("path", header, spec):
        return named[0]
    usual = _usual("path", header, spec)
    sample = cells.iloc[:_SAMPLE]
    with_files = [name for name in header if _holds_files(sample, name)]
    for found in ([name for name in usual if name in with_files], usual, with_files):
        if found:
            return _only("path", found)
    by_id = [name for word in _ID_NAMES.split() for name in header if plain(name) == word]
    by_id = by_id or [name for name in header[:1] if name == "1"]  # a list without a header
    for name in by_id:
        if any(map(is_image, _values(sample, name))):
            return name
    if found := [name for name in header if _holds_ids(sample, name, is_image)]:
        return _only("path", found)
    if by_id:
        return by_id[0]
    raise NoPathError(
        f"no header names a path column (found: {', '.join(header)[:200]}). "
        "Call it `path`, or say `data: {columns: {path: …}}`."
    )


def find_roles(cells: pd.DataFrame, spec: DataSpec, path: str) -> Roles:
    header = [name for name in cells.columns if name != path]
    split, group = (_optional(role, header, spec) for role in ("split", "group"))
    others = [name for name in header if name not in (split, group) and not _is_index(name)]
    labels, sure = _named("label", header, spec), True
    if not labels and (spec.label_pattern is None or spec.borrowed):
        filters = {find_column(name, others) for name in spec.keep or ()}
        labels, sure = _label_columns(cells, others, filters, spec)
    for name in filter(None, [path, split, group, *labels]):
        if list(cells.columns).count(name) > 1:
            raise InputError(f"two columns are called '{name}'. Rename one.")
    # The reader of space-separated lists adds a column such as `2 to 3`, which joins the others. It
    # and its parts count as used together.
    joined = [name for name in header if re.fullmatch(r"2 to \d+", name)]
    used = others if joined and labels == joined else labels + joined
    return Roles(path, labels, split, group, [name for name in others if name not in used], sure)


def sidecar_columns(header: Sequence[str], spec: DataSpec) -> dict[str, str]:
    """The split and group columns by role. Either may be missing, even if the study names it."""
    found = {}
    for role in ("split", "group"):
        name = getattr(spec.columns, role)
        if column := find_column(name, header) if name else _optional(role, list(header), spec):
            found[role] = column
    return found


def names_sidecar_column(cell: str, spec: DataSpec) -> bool:
    named = filter(None, (spec.columns.split, spec.columns.group))
    return plain(cell) in {*map(plain, named), *_USUAL["split"].split(), *_USUAL["group"].split()}


def as_booleans(cells: pd.DataFrame) -> pd.DataFrame | None:
    """The cells as booleans if they hold only 1 and 0, or only 1 and -1; otherwise None."""
    values = set(cells.to_numpy().ravel().tolist())
    spelt = {value.lower() for value in values}
    if not (spelt <= _PRESENT | _ABSENT or spelt <= _PRESENT | {"-1", "-1.0"}):
        return None
    return cells.isin([value for value in values if value.lower() in _PRESENT])


def _label_columns(
    cells: pd.DataFrame, others: list[str], filters: set[str | None], spec: DataSpec
) -> tuple[list[str], bool]:
    """The label columns, and whether they are certain rather than the only column left."""
    if usual := _usual("label", others, spec):
        return [_only("label", usual)], True
    if found := [name for word in _LABEL_NAMES.split() for name in others if plain(name) == word]:
        return found[:1], True
    others = [name for name in others if name not in filters] or others
    if len(others) > 1 and as_booleans(cells[others]) is not None:
        return others, True
    distinct = {name: cells[[name]].iloc[:, 0].unique().tolist() for name in others}
    # A column with another value in nearly every row is a measurement or a caption.
    choices = [name for name in others if len(distinct[name]) <= max(0.9 * len(cells), 10)]
    if len(others) == len(choices) == 1:
        return choices, False
    if spec.label_pattern is not None:
        return [], True
    varied = [name for name in choices if len(distinct[name]) > 1]
    raise UnclearLabelError(_ask_for_label({name: distinct[name] for name in varied}))


def _ask_for_label(choices: dict[str, list[str]]) -> str:
    if not choices:
        return (
            "no column holds labels. Name one as data.columns.label, or take them from the "
            "images' names with data.label_pattern."
        )
    lines = [
        f"  {name}: {len(values):,} value(s), such as {tidy(', '.join(values[:4])):.60}"
        for name, values in choices.items()
    ]
    if len(lines) > _SHOWN_CHOICES:
        lines[_SHOWN_CHOICES:] = ["  …"]
    advice = (
        "Choose with `sweep init --label COLUMN`, or data.columns.label. For a column of 1 and 0 "
        "per class, name each of them."
    )
    return "\n".join(["which column holds the label?", *lines, advice])


def _named(role: str, header: list[str], spec: DataSpec) -> list[str]:
    """The columns that `data.columns` names for this role."""
    found = []
    for name in filter(None, as_list(getattr(spec.columns, role))):
        if (column := find_column(name, header)) is not None:
            found.append(column)
        elif not spec.borrowed:
            kind = UnclearLabelError if role == "label" else InputError
            hint = suggestion(name, filter(None, header))
            raise kind(f"data.columns.{role}: no column '{name}'. {hint}")
    return found


def _usual(role: str, header: list[str], spec: DataSpec) -> list[str]:
    """The columns with a usual name for this role, except those that `data.columns` assigns."""
    taken = {plain(name) for _, names in spec.columns for name in as_list(names)}
    found = [name for name in header if plain(name) in set(_USUAL[role].split()) - taken]
    return [name for name in found if plain(name) == role] or found


def _optional(role: str, header: list[str], spec: DataSpec) -> str | None:
    if getattr(spec.columns, role) == "":
        return None
    found = _named(role, header, spec) or _usual(role, header, spec)
    return _only(role, found) if found else None


def _only(role: str, found: list[str]) -> str:
    if len(found) == 1:
        return found[0]
    names = " and ".join(f"'{name}'" for name in found)
    flag = f", or `sweep init --{role} COLUMN`" if role in ("label", "group") else ""
    kind = RivalLabelsError if role == "label" else InputError
    raise kind(f"{names} could each be the {role}. Choose with data.columns.{role}{flag}.")


def _values(cells: pd.DataFrame, name: str) -> list[str]:
    return [value for value in cells[[name]].iloc[:, 0].tolist() if value]


def _holds_ids(sample: pd.DataFrame, name: str, is_image: Callable[[str], bool]) -> bool:
    return not _is_index(name) and 2 * sum(map(is_image, set(_values(sample, name)))) > len(sample)


def _holds_files(sample: pd.DataFrame, name: str) -> bool:
    values = _values(sample, name)
    files = sum(has_image_ending(value) and "://" not in value for value in values)
    return 2 * files > len(values)


def _is_index(name: str) -> bool:
    """The row numbers that pandas and R write before the first column."""
    return not name or re.fullmatch(r"Unnamed: \d+|index", name) is not None
