"""Tables as bare `tabular`s that need only booktabs, so that they fit any float or template."""

import functools
import re
from collections.abc import Iterable

from pylatexenc import latexencode

from orchestrator.report.document import Cell, Table
from orchestrator.wording import printable

_ROWS = 40  # a tabular cannot break across pages
# pylatexenc's macros for most other scripts need packages, so only its Latin ones are used.
_LATIN = {*map(chr, range(0x180)), *"−—…†\u2018\u2019“”€"}
_NOT_IN_DEFAULT_FONT = set("«»ÐðÞþĄąĐđĘęĦħĮįĸĿŀŉŊŋŦŧŲų")
_OVERRIDES = {
    **{symbol: f"{{{symbol}}}" for symbol in "[]*`"},  # special after \\ or in ligatures
    "|": r"\textbar",  # the default font has a dash in its place
    '"': r"{\ttfamily\char34}",
    "–": "--",
    "×": r"$\times$",
    "±": r"$\pm$",
    "Ű": r"\H{U}",  # pylatexenc gives these two a single accent
    "ű": r"\H{u}",
}


def _by_engine(character: str) -> str:
    """LuaLaTeX and XeLaTeX set the character; pdfLaTeX would stop at it, so it gets the number."""
    return f"{{\\ifdefined\\Umathchar {character}\\else [U+{ord(character):04X}]\\fi}}"


def _macros() -> dict[int, str]:
    known, usable = latexencode.get_builtin_uni2latex_dict(), _LATIN - _NOT_IN_DEFAULT_FONT
    macros = {code: macro for code, macro in known.items() if chr(code) in usable}
    return macros | {ord(character): macro for character, macro in _OVERRIDES.items()}


_ENCODER = latexencode.UnicodeToLatexEncoder(
    conversion_rules=[latexencode.UnicodeToLatexConversionRule(latexencode.RULE_DICT, _macros())],
    unknown_char_policy=_by_engine,
    unknown_char_warning=False,
)


def table(table: Table) -> str:
    comments = "".join(f"% {escape(line)}\n" for line in (table.caption, *table.notes))
    parts = [table.rows[i : i + _ROWS] for i in range(0, len(table.rows), _ROWS)]
    return comments + "\\par\\medskip\n".join(_tabular(table, rows) for rows in parts)


def _tabular(table: Table, rows: list[list[Cell]]) -> str:
    alignment = "".join("r" if numeric else "l" for numeric in table.numeric)
    return (
        f"\\begin{{tabular}}{{{alignment}}}\n\\toprule\n{_line(table.header)}\\midrule\n"
        + "".join(_line(map(str, row)) for row in rows)
        + "\\bottomrule\n\\end{tabular}\n"
    )


def _line(texts: Iterable[str]) -> str:
    # booktabs would read a leading parenthesis as an argument of the rule above it.
    return re.sub(r"^\(", "{(}", " & ".join(map(escape, texts))) + " \\\\\n"


@functools.lru_cache(maxsize=1024)  # a large confusion matrix repeats a few counts many times
def escape(text: str) -> str:
    # Two hyphens in a row would become a dash.
    parts = re.split("(?<=-)(?=-)", printable(text))
    return "{}".join(map(_ENCODER.unicode_to_latex, parts))
