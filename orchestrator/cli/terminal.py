"""Printing. Results go to standard output and progress to standard error; text is never markup."""

import json
import shlex
from collections.abc import Iterable, Sequence
from typing import Any

import click
from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

_PIPED_WIDTH = 200


def console(stderr: bool = False) -> Console:
    made = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not made.is_terminal:
        made.width = _PIPED_WIDTH
    return made


def show(*parts: RenderableType) -> None:
    out = console()
    for part in parts:
        out.print(part, soft_wrap=isinstance(part, str | Text))


def show_json(value: Any) -> None:
    click.echo(json.dumps(value))


def table(header: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> Table:
    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for title in header:
        made.add_column(Text(title), overflow="fold")
    for row in rows:
        made.add_row(*(Text(cell) if isinstance(cell, str) else cell for cell in row))
    return made


def command_line(*words: str) -> str:
    return shlex.join(["sweep", *words])
