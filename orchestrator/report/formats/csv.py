"""Tables as CSV: unrounded numbers, scores as fractions, and no text that runs as a formula."""

import csv
import io

from orchestrator.report.document import Table, printable

_FORMULA_STARTS = ("=", "+", "-", "@")


def table(table: Table) -> str:
    columns = [
        (at, part)
        for at in range(len(table.header))
        for part in dict.fromkeys(part for row in table.rows for part in row[at].data) or [""]
    ]
    lines: list[list[float | str]] = [
        [f"{table.header[at]} {part}".rstrip() for at, part in columns]
    ]
    lines += [[row[at].data.get(part, "") for at, part in columns] for row in table.rows]
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_inert, line) for line in lines)
    return text.getvalue()


def _inert(value: float | str) -> float | str:
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
