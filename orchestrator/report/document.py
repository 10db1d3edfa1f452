"""What a report is made of, apart from any format. Every string is plain text, never markup."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from matplotlib.figure import Figure as Drawing

_SLUG_LENGTH = 80


@dataclass(frozen=True)
class Cell:
    text: str
    data: dict[str, float | str]  # CSV columns, keyed by a suffix for the column's title
    detail: str = ""  # in smaller type, such as an interval
    numeric: bool = True

    def __str__(self) -> str:
        return f"{self.text} ({self.detail})" if self.detail else self.text


Entry = Cell | str | None  # None where there is nothing to show


@dataclass
class Text:
    text: str
    tone: Literal["plain", "verdict", "warning"] = "plain"
    main: bool = False  # whether the terminal shows it too


@dataclass
class Table:
    name: str
    caption: str
    header: list[str]
    rows: list[list[Cell]]
    notes: Sequence[str] = ()
    brief: Sequence[str] = ()  # the columns for a terminal, the most wanted first
    shown: int | None = None  # how many rows the page has, if not all. Its files have all

    @classmethod
    def of(
        cls,
        name: str,
        caption: str,
        records: Sequence[dict[str, Entry]],
        notes: Sequence[str] = (),
        brief: Sequence[str] = (),
        shown: int | None = None,
    ) -> "Table":
        """From one dict per row. A column that is None throughout is left out."""
        titles = dict.fromkeys(title for record in records for title in record)
        header = [t for t in titles if any(record.get(t) is not None for record in records)]
        rows = [[as_cell(record.get(title)) for title in header] for record in records]
        brief = [title for title in dict.fromkeys(brief) if title in header]
        return cls(name, caption, header, rows, [note for note in notes if note], brief, shown)

    @property
    def page_rows(self) -> list[list[Cell]]:
        return self.rows[: self.shown]

    @property
    def numeric(self) -> list[bool]:
        """Whether each column holds numbers."""
        return [any(cell.numeric for cell in column) for column in zip(*self.rows, strict=True)]


@dataclass
class Listing:
    """Rows that are too many for a page or a paper, and so only become a CSV file."""

    name: str
    caption: str
    header: list[str]
    rows: Sequence[Sequence[float | str]]


@dataclass
class Figure:
    name: str
    caption: str
    draw: Callable[[], "Drawing"]


@dataclass
class Attachment:
    name: str
    caption: str
    content: str


Block = Text | Table | Listing | Figure | Attachment


@dataclass
class Section:
    title: str
    blocks: list[Block] = field(default_factory=list)
    sections: list["Section"] = field(default_factory=list)
    folded: bool = False  # on the page, until the reader opens it

    def walk(self, depth: int = 1) -> Iterator[tuple[int, "Section"]]:
        """This section and those in it that have something to show, with their depths."""
        if self.blocks or self.sections:
            yield depth, self
        for section in self.sections:
            yield from section.walk(depth + 1)

    def all_blocks(self) -> list[Block]:
        return [block for _, section in self.walk() for block in section.blocks]


def as_cell(entry: Entry) -> Cell:
    if entry is None:
        return Cell("–", {}, numeric=False)
    return Cell(entry, {"": entry}, numeric=False) if isinstance(entry, str) else entry


def assign_file_names(document: Section) -> None:
    """Make each block's name a safe file name that no other block of its kind has."""
    taken: set[tuple[type, str]] = set()
    for block in document.all_blocks():
        if isinstance(block, Text):
            continue
        stem, count = _slug(block.name), 1
        kind = Table if isinstance(block, Listing) else type(block)  # which share a folder
        block.name = stem
        while (kind, block.name) in taken:
            count += 1
            block.name = f"{stem}-{count}"
        taken.add((kind, block.name))


def _slug(name: str) -> str:
    letters = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode().lower()
    return "-".join(re.findall("[a-z0-9]+", letters[-_SLUG_LENGTH:]))
