"""The rows of a manifest, however a spreadsheet saved it."""

import csv
import io
import re
from pathlib import Path

from charset_normalizer import from_bytes

from trainables.data.files import composed
from trainables.data.spec import Columns
from trainables.errors import InputError, nearest

MAX_BYTES = 500_000_000
_HEADER_ROWS = 30  # titles and notes may stand above the header
_USUAL = {
    "path": "path file filename filepath image images img imagepath imgpath imagename imagefile",
    "label": "label labels class classes classname category categories target tags tag diagnosis",
    "split": "split set subset partition",
    "group": "group groupid patient patientid subject subjectid video videoid partid lesionid",
}

Row = tuple[int, dict[str, str]]  # line number, and cells by role


def read_rows(file: Path, columns: Columns) -> list[Row]:
    if file.stat().st_size > MAX_BYTES:
        raise InputError(f"a manifest may have at most {MAX_BYTES:,} bytes")
    text = from_bytes(file.read_bytes(), threshold=2, cp_isolation=["utf_8", "utf_16", "cp1252"])
    if (best := text.best()) is None:
        raise InputError("this is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV UTF-8.")
    try:
        return _rows(str(best), columns)
    except csv.Error as error:
        raise InputError(f"this is not a well-formed CSV file: {error}") from None


def _rows(text: str, columns: Columns) -> list[Row]:
    widest: list[str] = []
    for delimiter in ",;\t|":
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True
        )
        for _, header in zip(range(_HEADER_ROWS), reader, strict=False):
            widest = max(widest, header, key=len)
            if {"path", "label"} <= (places := _places(header, columns)).keys():
                _check_named(header, columns, places)
                lines = ((reader.line_num, cells) for cells in reader if cells != header)
                return [row for line, cells in lines if (row := _row(line, cells, header, places))]
    _check_named(widest, columns, _places(widest, columns))
    raise InputError(
        f"no header names a path column and a label column (found: {', '.join(widest)[:200]}). "
        "Call them `path` and `label`, or say `data: {columns: {path: …, label: …}}`."
    )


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
