"""What a terminal shows of a report: the answer, with as many columns as fit."""

import re

from rich.cells import cell_len
from rich.console import RenderableType
from rich.text import Text as Styled

from orchestrator.cli import terminal
from orchestrator.report.document import Block, Section, Table, Text
from orchestrator.wording import plural, printable

_PIPED_WIDTH = 100
_STYLES = {"plain": "", "verdict": "green", "warning": "yellow"}
_BETWEEN_SENTENCES = re.compile(r"(?<=\.) ")


def show_verdict(document: Section) -> None:
    console = terminal.console()
    if not console.is_terminal:
        console.width = _PIPED_WIDTH
    for block in document.all_blocks():
        for part in _printed(block, console.width):
            console.print(part)


def _printed(block: Block, width: int) -> list[RenderableType]:
    if isinstance(block, Text) and block.main:
        return [
            Styled(_BETWEEN_SENTENCES.sub("\n", printable(block.text)), _STYLES[block.tone]),
            "",
        ]
    if isinstance(block, Table) and block.brief:
        return [Styled(printable(block.caption), "bold"), *_fitting(block, width), ""]
    return []


def _fitting(table: Table, width: int) -> list[RenderableType]:
    """The first two columns of `brief`, and whichever others there is room for."""
    columns = {
        title: [printable(title), *(printable(str(row[at])) for row in table.rows)]
        for at, title in enumerate(table.header)
    }
    chosen: set[str] = set()
    for title in table.brief:
        needed = max(map(cell_len, columns[title])) + 2
        if len(chosen) < 2 or needed <= width:
            chosen.add(title)
            width -= needed
    header, *rows = zip(
        *(cells for title, cells in columns.items() if title in chosen), strict=True
    )
    parts: list[RenderableType] = [terminal.table(header, rows)]
    if others := len(columns) - len(chosen):
        parts.append(Styled(f"{plural(others, 'more column')} in tables/{table.name}.csv", "dim"))
    return parts
