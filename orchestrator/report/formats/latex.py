"""Tables as bare `tabular`s that need only booktabs, so that they fit any float or template."""

import re
import unicodedata
from collections.abc import Iterable

from orchestrator.report.document import Cell, Table, printable

_ROWS = 40  # a tabular cannot break across pages
_SYMBOLS = {
    **{symbol: f"\\{symbol}" for symbol in "&%$#_{}"},
    **{symbol: f"{{{symbol}}}" for symbol in "[]*`"},  # which a line break or a ligature would take
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"{\ttfamily\char34}",
    "–": "--",
    "†": r"\dag{}",
    "×": r"$\times$",
    "±": r"$\pm$",
    "−": "$-$",
}
# What pdfLaTeX can set in its default font encoding.
_LETTERS = "ßøØæÆœŒłŁ—…°"
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)


def table(table: Table) -> str:
    comments = "".join(f"% {escape(line)}\n" for line in (table.caption, *table.notes))
    parts = [table.rows[at : at + _ROWS] for at in range(0, len(table.rows), _ROWS)]
    return comments + "\\par\\medskip\n".join(_tabular(table, rows) for rows in parts)


def _tabular(table: Table, rows: list[list[Cell]]) -> str:
    alignment = "".join("r" if numeric else "l" for numeric in table.numeric)
    return (
        f"\\begin{{tabular}}{{{alignment}}}\n\\toprule\n{_line(table.header)}\\midrule\n"
        + "".join(_line(map(str, row)) for row in rows)
        + "\\bottomrule\n\\end{tabular}\n"
    )


def _line(texts: Iterable[str]) -> str:
    # A rule would take an opening parenthesis as its own argument.
    return re.sub(r"^\(", "{(}", " & ".join(map(escape, texts))) + " \\\\\n"


def escape(text: str) -> str:
    parts = re.split("(?<=-)(?=-)", unicodedata.normalize("NFC", printable(text)))
    return "{}".join("".join(map(_character, part)) for part in parts)


def _character(character: str) -> str:
    if character in _SYMBOLS or character.isascii() or character in _LETTERS:
        return _SYMBOLS.get(character, character)
    base, *marks = list(unicodedata.normalize("NFD", character))
    if base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{base}}}"
    # LuaLaTeX and XeLaTeX set the character; pdfLaTeX would stop at it, so it gets the number.
    return f"{{\\ifdefined\\Umathchar {character}\\else [U+{ord(character):04X}]\\fi}}"
