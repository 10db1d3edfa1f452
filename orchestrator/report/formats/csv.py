"""Tables as CSV, with unrounded numbers and scores as fractions."""

from orchestrator.report.document import Table
from orchestrator.spreadsheets import csv_text


def table(table: Table) -> str:
    columns = [
        (i, part)
        for i in range(len(table.header))
        for part in dict.fromkeys(part for row in table.rows for part in row[i].data) or [""]
    ]
    header = [f"{table.header[i]} {part}".rstrip() for i, part in columns]
    rows = ([row[i].data.get(part, "") for i, part in columns] for row in table.rows)
    return csv_text([header, *rows])
