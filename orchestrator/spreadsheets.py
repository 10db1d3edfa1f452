"""CSV text in which no cell runs as a formula when a spreadsheet opens it."""

import csv
import io
import re
from collections.abc import Iterable

from orchestrator.wording import printable

_FORMULA = re.compile(r"\s*[=+@-]")
_NUMBER = re.compile(r"-\d+(\.\d+)?")  # such as the class -1


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_inert, row) for row in rows)
    return text.getvalue()


def _inert(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
