"""The cells of a CSV file, a list or a JSON Lines file, however it was saved."""

import csv
import io
import json
import re
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from trainables.data.columns import names_path_and_label, plain, usual_names
from trainables.data.files import has_image_ending, text_encoding
from trainables.data.spec import DataSpec
from trainables.errors import InputError

MAX_BYTES = 500_000_000
_HEAD_LINES = 500
_HEADER_ROWS = 30  # titles and notes may stand above the header
_SPARE_COLUMNS = 4  # read beyond the header's last, to notice a row with too many cells
_DELIMITERS = ",;\t|"

_Start = tuple[str, int, list[str] | None]  # the delimiter, the lines above the table, its header


class NotTextError(InputError):
    """The file's bytes cannot be decoded."""


def read_cells(file: Path, spec: DataSpec, head: bool = False) -> pd.DataFrame:
    """Text cells under their column names, indexed by line. `head` reads just the first lines."""
    lines = _read_lines(file, spec.encoding, _HEAD_LINES if head else None)
    if not any(map(str.strip, lines)):
        raise InputError("the file is empty")
    if file.suffix.lower() in (".jsonl", ".ndjson"):
        return _json_lines(lines)
    try:
        if found := _named_header(lines, spec) or _first_full_row(lines):
            return _delimited(lines, *found, head)
    except (csv.Error, pd.errors.ParserError) as error:
        raise InputError(f"this is not a well-formed CSV file: {error}") from None
    return _space_separated(lines)


def first_words(file: Path, spec: DataSpec) -> set[str]:
    """The cells and words at the start of a file that is too broken to be read as a table."""
    text = "".join(_read_lines(file, spec.encoding, _HEAD_LINES))
    cells = re.split(f'[{_DELIMITERS}"\\n]', text)
    return {*map(str.strip, cells), *" ".join(cells).split()}


def as_cell(value: Any) -> str:
    """A JSON or Parquet value as a CSV file would hold it."""
    if isinstance(value, list):
        return json.dumps([as_cell(each) for each in value], ensure_ascii=False)
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None or value != value else str(value).strip()


def _read_lines(file: Path, encoding: str | None, count: int | None) -> list[str]:
    if count is None and file.stat().st_size > MAX_BYTES:
        raise InputError(f"a manifest may have at most {MAX_BYTES:,} bytes")
    with file.open("rb") as stream:
        try:
            text = io.TextIOWrapper(stream, encoding or text_encoding(stream.peek(2)))
            lines = list(islice(text, count))
        except UnicodeError:
            raise _not_text(encoding) from None
    if lines and "\0" in lines[0][:2]:  # UTF-16 without its BOM
        raise _not_text(encoding)
    lines[:1] = [line.removeprefix("\ufeff") for line in lines[:1]]
    return [line.replace("\0", " ") for line in lines]


def _not_text(encoding: str | None) -> InputError:
    return NotTextError(
        f"this is not text in {encoding or 'UTF-8, nor in UTF-16 with a BOM'}. Save it as CSV "
        "UTF-8, or name its encoding as data.encoding: cp1252 (Western Europe), cp1250 (Central "
        "Europe), cp1251 (Cyrillic), gbk (Chinese), cp932 (Japanese) or another."
    )


def _first_rows(lines: list[str], delimiter: str) -> list[tuple[int, list[str]]]:
    """The first rows' cells, each with the number of lines above it."""
    reader = csv.reader(lines[:_HEAD_LINES], delimiter=delimiter, skipinitialspace=True)
    rows, above = [], 0
    for cells in reader:
        rows.append((above, [cell.strip() for cell in cells]))
        above = reader.line_num
    return rows


def _named_header(lines: list[str], spec: DataSpec) -> _Start | None:
    """Where the table starts, if an early row names both a path column and a label column."""
    for delimiter in _DELIMITERS:
        rows = _first_rows(lines, delimiter)
        for at, (above, cells) in enumerate(rows[:_HEADER_ROWS]):
            # NumPy writes a header behind `#`, but above a list such a line is a comment.
            comment = lines[above].startswith("#") and all(len(c) < 2 for _, c in rows[at + 1 :])
            if names_path_and_label(cells, spec.columns) and not comment:
                return delimiter, above, cells
    return None


def _first_full_row(lines: list[str]) -> _Start | None:
    """Where the table starts, by the delimiter that gives the most rows of equal width."""
    best, found = 0, None
    filled = [line for line in lines[:_HEAD_LINES] if line.strip() and not line.startswith("#")]
    for delimiter in _DELIMITERS:
        rows = [row for row in _first_rows(lines, delimiter) if sum(map(bool, row[1])) > 1]
        rows = [row for row in rows if not row[1][0].startswith("# ")]
        for width, count in Counter(len(cells) for _, cells in rows).most_common(1):
            alike = [(above, cells) for above, cells in rows if len(cells) == width]
            # In `a.jpg cat,dog` the delimiter is the space, not the comma.
            spaced = any(map(has_image_ending, alike[-1][1][0].split()[:-1]))
            if count > best and count * 2 >= len(filled) and not spaced:
                above, cells = alike[0]
                is_header = _is_header(cells, [row for _, row in alike[1:]])
                best = count
                found = (delimiter, above, cells) if is_header else (delimiter, 0, None)
    return found


def _is_header(cells: list[str], below: list[list[str]]) -> bool:
    """Whether a row names no image, and has a usual column name or looks unlike the data."""
    if any(map(has_image_ending, cells)):
        return False
    if any(plain(cell) in usual_names() for cell in cells):
        return True
    recurs = any(cell == other for row in below for cell, other in zip(cells, row, strict=False))
    return not recurs and not all(re.search(r"\d", cell) for cell in cells)


def _delimited(
    lines: list[str], delimiter: str, above: int, header: list[str] | None, head: bool
) -> pd.DataFrame:
    width = len(header or max((row for _, row in _first_rows(lines, delimiter)), key=len))
    body, places = lines[above:], range(width + _SPARE_COLUMNS)
    starts = None if head else _row_starts(body, delimiter, above)
    cells = pd.read_csv(
        io.StringIO(delimiter.join(map(str, places)) + "\n" + "".join(body)),
        sep=delimiter,
        usecols=places,
        index_col=False,
        dtype=object,
        na_filter=False,
        skipinitialspace=True,
        skip_blank_lines=False,
        nrows=_HEADER_ROWS if head else None,
    )
    cells.index = starts or range(above + 1, above + 1 + len(cells))
    cells = _text_frame({name: map(str.strip, cells[name].tolist()) for name in cells}, cells.index)
    if len(long := cells.index[(cells.iloc[:, width:] != "").any(axis=1)]):
        raise InputError(
            f"line {long[0]} has more cells than the {'header' if header else 'first lines'}. "
            "Quote cells with a separator."
        )
    cells = cells.iloc[:, :width].set_axis(header or _numbered(width), axis=1)
    # Concatenated files repeat the header.
    return cells[(cells != header).any(axis=1)] if header else cells


def _row_starts(lines: list[str], delimiter: str, above: int) -> list[int]:
    """The line on which each row starts.

    A row that spans lines is parsed strictly, because a stray quote would swallow the next rows.
    """
    if not any('"' in line for line in lines):
        return list(range(above + 1, above + 1 + len(lines)))
    reader = csv.reader([*lines, "\n"], delimiter=delimiter, skipinitialspace=True)
    starts, before = [], 0
    for _ in reader:
        if reader.line_num > before + 1:
            try:
                next(csv.reader(lines[before : reader.line_num], reader.dialect, strict=True))
            except csv.Error:
                line = above + before + 1
                raise InputError(f"line {line} opens a quote and never closes it") from None
        starts.append(above + before + 1)
        before = reader.line_num
    return starts[:-1]


def _space_separated(lines: list[str]) -> pd.DataFrame:
    """Read a list with lines such as `cat/1.jpg 0`. File names and labels may hold spaces too."""
    numbered = ((number, line.strip()) for number, line in enumerate(lines, 1))
    rows = {number: _list_row(line) for number, line in numbered if line and line[0] != "#"}
    header: list[str] = []
    if rows and plain(rows[first := min(rows)][0]) in usual_names():
        header = " ".join(rows.pop(first)).split()
    rests = [rest.split() for _, rest in rows.values()]
    widths = {len(rest) for rest in rests}
    numeric = all(word.lstrip("-").isdigit() for rest in rests for word in rest)
    if len(widths) == 1:
        table = [[first, *rest] for (first, _), rest in zip(rows.values(), rests, strict=True)]
    else:
        table = list(rows.values())
    width = len(table[0]) if table else max(len(header), 1)
    names = header if len(header) == width else _numbered(width)
    cells = pd.DataFrame(table, list(rows), names, dtype=object)
    # The words may be separate columns (`0.5 mono`) or one label (`red apple`), so offer both.
    if width > 2 and not numeric and names != header:
        cells[f"2 to {width}"] = pd.Series(map(" ".join, rests), cells.index, dtype=object)
    return cells


def _list_row(line: str) -> list[str]:
    """The image, and the rest of the line."""
    words = list(re.finditer(r'"[^"]*"|\S+', line))
    end = next((word.end() for word in words if has_image_ending(word[0].strip('"'))), None)
    if end is None or (end == len(line) and len(words) > 1 and words[0][0].isdigit()):
        end = words[0].end()
    return [line[:end].strip('"'), line[end:].strip()]


def _json_lines(lines: list[str]) -> pd.DataFrame:
    """Line by line, since a column-wise reader would turn `"007"` or a long id into a number."""
    records = {}
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                records[number] = dict(json.loads(line))
        except (ValueError, TypeError):
            raise InputError(f"line {number} is not a JSON object") from None
    names = dict.fromkeys(name for record in records.values() for name in record)
    columns = {name: [as_cell(each.get(name)) for each in records.values()] for name in names}
    return _text_frame(columns, list(records))


def _text_frame(columns: dict[str, Any], index: Any) -> pd.DataFrame:
    return pd.DataFrame({name: list(each) for name, each in columns.items()}, index, dtype=object)


def _numbered(width: int) -> list[str]:
    return [str(number) for number in range(1, width + 1)]
