"""Tables as CSV: unrounded numbers, scores as fractions, and no text that runs as a formula."""

import csv
import io

from orchestrator.report.document import Table, printable

_FORMULA_STARTS = ("=", "+", "-", "@")


def table(table: Table) -> str:
    columns = [
        (i, part)
        for i in range(len(table.header))
        for part in dict.fromkeys(part for row in table.rows for part in row[i].data) or [""]
    ]
    lines: list[list[float | str]] = [[f"{table.header[i]} {part}".rstrip() for i, part in columns]]
    lines += [[row[i].data.get(part, "") for i, part in columns] for row in table.rows]
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_escape_formula, line) for line in lines)
    return text.getvalue()


def _escape_formula(value: float | str) -> float | str:
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
