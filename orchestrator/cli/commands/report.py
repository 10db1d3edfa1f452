from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from rich.console import RenderableType

    from orchestrator.report.document import Block, Table


@click.command("report")
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    default="report",
    show_default=True,
    metavar="DIR",
    help="The folder to write to. An earlier report in it is replaced; other files stay.",
)
@click.option(
    "--max-leakage",
    type=float,
    metavar="0.01",
    help="Find the confidence threshold above which at most this share of answers is wrong.",
)
def command(names: tuple[str, ...], out: Path, max_leakage: float | None) -> None:
    """Write tables, figures and a verdict on these sweeps or studies, or on all of yours."""
    from orchestrator import api
    from orchestrator.cli import terminal

    report = api.report(*names, out=out, max_leakage=max_leakage)
    terminal.show(*(part for block in report.document.all_blocks() for part in _printed(block)))
    click.echo(f"Wrote {report.page}, with report.md, tables and figures beside it.", err=True)


def _printed(block: "Block") -> list["RenderableType"]:
    from rich.text import Text as Styled

    from orchestrator.report.document import Table, Text, printable

    if isinstance(block, Text) and block.main:
        style = {"plain": "", "verdict": "green", "warning": "yellow"}[block.tone]
        return [Styled(printable(block.text), style), ""]
    if isinstance(block, Table) and block.main:
        notes = [Styled(printable(note), "dim") for note in block.notes]
        return [Styled(printable(block.caption), "bold"), *_panels(block), *notes, ""]
    return []


def _panels(table: "Table") -> list["RenderableType"]:
    """Split a wide table into tables that fit the terminal, each repeating the first column."""
    from rich.cells import cell_len

    from orchestrator.cli import terminal
    from orchestrator.report.document import printable

    lines = [[*map(printable, table.header)]]
    lines += [[printable(str(cell)) for cell in row] for row in table.rows]
    widths = [max(map(cell_len, column)) + 2 for column in zip(*lines, strict=True)]
    room, panels = terminal.console().width, [[0]]
    for at in range(1, len(widths)):
        if len(panels[-1]) > 1 and sum(widths[each] for each in (*panels[-1], at)) > room:
            panels.append([0])
        panels[-1].append(at)
    cut = [[[line[at] for at in panel] for line in lines] for panel in panels]
    return [terminal.table(header, rows) for header, *rows in cut]
