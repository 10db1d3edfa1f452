"""The report as GitHub-flavoured Markdown, with its figures beside it."""

import re
from collections.abc import Iterable

from orchestrator.report.document import Attachment, Block, Figure, Listing, Section, Table, Text
from orchestrator.wording import printable

# Inline markup, what makes a bare address a link, and what starts a list or a rule.
_MARKUP = re.compile(r"[\\`*_\[\]|~$#@]|:(?=//)|(?<=www)\.|^[-+=](?!\d)")
_NUMBERED_ITEM = re.compile(r"^(\d+)([.)](?: |$))")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def page(document: Section) -> str:
    parts = []
    for depth, section in document.walk():
        parts += [f"{'#' * depth} {escape(section.title)}", *map(_block, section.blocks)]
    return "\n\n".join(parts) + "\n"


def escape(text: str) -> str:
    escaped = _MARKUP.sub(r"\\\g<0>", printable(text).strip()).translate(_ENTITIES)
    return _NUMBERED_ITEM.sub(r"\1\\\2", escaped)


def _block(block: Block) -> str:
    if isinstance(block, Text):
        return {"plain": "", "verdict": "> ", "warning": "⚠ "}[block.tone] + escape(block.text)
    caption = escape(block.caption)
    if isinstance(block, Figure):
        return f"![{block.name}](figures/{block.name}.png)\n\n{caption}"
    if isinstance(block, Attachment):
        return f"{caption} [{block.name}.yaml](studies/{block.name}.yaml)"
    link = f"[{block.name}.csv](tables/{block.name}.csv)"
    if isinstance(block, Listing) or not block.page_rows:
        return f"{caption}: {link}"
    parts = [f"**{caption}**", _table(block), *map(escape, block.notes)]
    if len(block.page_rows) < len(block.rows):
        parts.append(f"All {len(block.rows):,} rows are in {link}.")
    return "\n\n".join(parts)


def _table(table: Table) -> str:
    lines = [
        _line(map(escape, table.header)),
        _line("---:" if numeric else "---" for numeric in table.numeric),
        *(_line(escape(str(cell)) for cell in row) for row in table.page_rows),
    ]
    return "\n".join(lines)


def _line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"
