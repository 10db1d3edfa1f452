"""What a report is made of, apart from any format. Every string is plain text, never markup."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from matplotlib.figure import Figure as Drawing

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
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
    main: bool = False
    on_page: bool = True  # if not, the page only points to its files

    @classmethod
    def of(
        cls,
        name: str,
        caption: str,
        records: Sequence[dict[str, Entry]],
        notes: Sequence[str] = (),
        main: bool = False,
    ) -> "Table":
        """From one dict per row. A column that is None throughout is left out."""
        titles = dict.fromkeys(title for record in records for title in record)
        header = [t for t in titles if any(record.get(t) is not None for record in records)]
        rows = [[as_cell(record.get(title)) for title in header] for record in records]
        return cls(name, caption, header, rows, [note for note in notes if note], main)

    @property
    def numeric(self) -> list[bool]:
        """Whether each column holds numbers."""
        return [any(cell.numeric for cell in column) for column in zip(*self.rows, strict=True)]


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


Block = Text | Table | Figure | Attachment


@dataclass
class Section:
    title: str
    blocks: list[Block] = field(default_factory=list)
    sections: list["Section"] = field(default_factory=list)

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


def printable(text: str) -> str:
    """On one line, without control characters or bidirectional overrides."""
    return _UNPRINTABLE.sub(" ", text)


def assign_file_names(document: Section) -> None:
    """Make each block's name a safe file name that no other block of its kind has."""
    taken: set[tuple[type, str]] = set()
    for block in document.all_blocks():
        if isinstance(block, Text):
            continue
        stem, count = _slug(block.name), 1
        block.name = stem
        while (type(block), block.name) in taken:
            count += 1
            block.name = f"{stem}-{count}"
        taken.add((type(block), block.name))


def _slug(name: str) -> str:
    letters = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode().lower()
    return "-".join(re.findall("[a-z0-9]+", letters[-_SLUG_LENGTH:]))
