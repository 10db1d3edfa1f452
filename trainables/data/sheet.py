"""The rows of a manifest, however a spreadsheet saved it."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice, product
from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes

from trainables.data.files import composed
from trainables.data.spec import Columns
from trainables.errors import InputError, nearest

MAX_BYTES = 500_000_000
_HEADER_ROWS = 30  # titles and notes may stand above the header
_GROUPS = ("group", "patient", "subject", "participant", "video")
_IDS = ("", "id", "no", "nr", "num", "number", "code")
_USUAL = {
    "path": "path file filename filepath image images img imagepath imgpath imagename imagefile",
    "label": "label labels class classes classname category categories target tags tag diagnosis",
    "split": "split set subset partition",
    "group": " ".join([*map("".join, product(_GROUPS, _IDS)), "partid", "lesionid"]),
}

Row = tuple[int, dict[str, str]]  # line number, and cells by role


def read_rows(file: Path, columns: Columns) -> tuple[list[Row], list[str]]:
    """Also the names of the columns that have no role."""
    if file.stat().st_size > MAX_BYTES:
        raise InputError(f"a manifest may have at most {MAX_BYTES:,} bytes")
    text = from_bytes(file.read_bytes(), threshold=2, cp_isolation=["utf_8", "utf_16", "cp1252"])
    if (best := text.best()) is None:
        raise InputError("this is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV UTF-8.")
    try:
        return _rows(io.StringIO(str(best), newline="").readlines(), columns)
    except csv.Error as error:
        raise InputError(f"this is not a well-formed CSV file: {error}") from None


def _rows(lines: list[str], columns: Columns) -> tuple[list[Row], list[str]]:
    widest: list[str] = []
    for delimiter in ",;\t|":
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        for header in islice(reader, _HEADER_ROWS):
            widest = max(widest, header, key=len)
            if {"path", "label"} <= (places := _places(header, columns)).keys():
                _check_named(header, columns, places)
                body = ((line, cells) for line, cells in _body(reader, lines) if cells != header)
                rows = [row for line, cells in body if (row := _row(line, cells, header, places))]
                others = [name for at, name in enumerate(header) if at not in places.values()]
                return rows, [name.strip() for name in others if name.strip()]
    _check_named(widest, columns, _places(widest, columns))
    raise InputError(
        f"no header names a path column and a label column (found: {', '.join(widest)[:200]}). "
        "Call them `path` and `label`, or say `data: {columns: {path: …, label: …}}`."
    )


def _body(reader: Any, lines: list[str]) -> Iterator[tuple[int, list[str]]]:
    """A row over several lines is read strictly, as a stray quote would swallow the next rows."""
    before = reader.line_num
    for cells in reader:
        if reader.line_num > before + 1:
            try:
                next(csv.reader(lines[before : reader.line_num], reader.dialect, strict=True))
            except csv.Error:
                raise InputError(f"line {before + 1} opens a quote and never closes it") from None
        before = reader.line_num
        yield before, cells


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", composed(name).casefold())


def _places(header: list[str], columns: Columns) -> dict[str, int]:
    named = {role: _plain(name) for role, name in columns if name is not None}
    matches = {}
    for role, usual in _USUAL.items():
        wanted = {named[role]} if role in named else set(usual.split()) - set(named.values())
        if found := [at for at, name in enumerate(header) if _plain(name) in wanted]:
            matches[role] = [at for at in found if _plain(header[at]) == role] or found
    for role, found in matches.items():
        if len(found) > 1 and {"path", "label"} <= matches.keys():
            names = " and ".join(f"'{header[at]}'" for at in found)
            raise InputError(f"{names} could each be the {role}. Choose with data.columns.{role}.")
    return {role: found[0] for role, found in matches.items()}


def _check_named(header: list[str], columns: Columns, places: dict[str, int]) -> None:
    for role, name in columns:
        if name is not None and role not in places:
            raise InputError(f"data.columns.{role}: no column '{name}'. {nearest(name, header)}")


def _row(line: int, cells: list[str], header: list[str], places: dict[str, int]) -> Row | None:
    cells = [cell.strip() for cell in cells]
    if any(cells[len(header) :]):
        raise InputError(
            f"line {line} has more cells than the header. Quote cells with a separator."
        )
    cells += [""] * (len(header) - len(cells))
    wanted = {role: cells[at] for role, at in places.items()}
    return (line, wanted) if any(wanted.values()) else None
