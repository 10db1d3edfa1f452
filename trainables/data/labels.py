"""From the text of label cells to classes."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from trainables.data.files import tidy
from trainables.errors import InputError

Labels = tuple[str, ...]
Cell = str | Labels  # a cell's raw text, or labels that are already separated

_NUMBER = re.compile(r"[-+]?\d+(?:\.\d+)?")
_WHOLE = re.compile(r"(-?\d+)\.0+")
_LIST = re.compile(r"\[.*\]|\(.*\)|\{.*\}", re.DOTALL)
_QUOTED = re.compile(r"""(?:^|(?<=[\s,]))(?:"([^"]*)"|'([^']*)')(?=[\s,]|$)""")
# How Excel and pandas write a missing value. No class is called this.
_NEVER_LABELS = {"#n/a", "<na>", "#value!", "#ref!"}
# These mean a missing value among numbers, but may be classes among words: NA is North America.
_NOT_NUMBERS = {"na", "n/a", "nan", "null", "none", "?", "-", "."}
_WITHHELD = re.compile(
    r"-\d+(\.0)?|0|9{2,}|unk(nown)?|unlabell?ed|no.?label|hidden|dummy|all|test.*"
)


@dataclass(frozen=True)
class Parsed:
    labels: dict[Cell, Labels]
    has_several: bool  # whether some cell certainly lists several labels
    notes: list[str]
    doubtful: list[str]  # taken for missing values, though they might be classes


def parse(cells: Collection[Cell], separator: str | None) -> Parsed:
    """Each distinct cell's labels. How to read one cell depends on what the others hold."""
    texts = {cell for cell in cells if isinstance(cell, str)}
    split, guessed = _splitter(texts, separator)
    pieces = {cell: {tidy(each) for each in split(cell)} - {""} for cell in texts}
    names = set().union(*pieces.values())
    missing = _missing_values(names, as_written=separator == "")
    plain = whole_numbers(names - missing)
    labels: dict[Cell, Labels] = {cell: cell for cell in cells if isinstance(cell, tuple)}
    labels |= {cell: tuple(sorted({plain[p] for p in pieces[cell] - missing})) for cell in texts}
    respelt = sorted(name for name in plain if plain[name] != name)
    notes = []
    if respelt:
        notes.append(f"labels such as {respelt[0]} and {plain[respelt[0]]} are one class")
    several = [cell for cell in texts if len(labels[cell]) > 1]
    has_several = any(not guessed or re.search("[;|]", cell) for cell in several)
    doubtful = sorted(missing - _missing_values(names, as_written=True))
    return Parsed(labels, has_several, notes, doubtful)


def _splitter(cells: set[str], separator: str | None) -> tuple[Callable[[str], list[str]], bool]:
    """The function that splits a cell, and whether its separator is a guess (comma or space)."""
    if separator in (",", " ") and all(_LIST.fullmatch(cell) for cell in cells - {""}):
        return _list_items, False
    if separator is not None:
        return (lambda cell: cell.split(separator) if separator else [cell]), False
    if _are_lists(cells):
        return _list_items, False
    if _commas_separate(cells):
        return re.compile("[;|,]").split, True
    if not any(";" in cell or "|" in cell for cell in cells) and _spaces_separate(cells):
        return str.split, True
    return re.compile("[;|]").split, False


def _are_lists(cells: set[str]) -> bool:
    """Whether cells are Python lists such as `['cat', 'dog']`. `[other]` and `[0-10]` are names."""
    bracketed = {cell for cell in cells if _LIST.fullmatch(cell)}
    if any(_QUOTED.search(cell[1:-1]) for cell in bracketed):
        return True
    if any(cell[:1] + cell[-1:] in ("(]", "[)") for cell in cells):  # [0, 10] beside (10, 20]
        return False
    square = {cell for cell in bracketed if cell.startswith("[")}
    if square != cells - {""} and not any("," in cell for cell in square):
        return False
    items = [list(filter(None, map(str.strip, _list_items(cell)))) for cell in square]
    lengths = set(map(len, items))
    if lengths == {2} and not _are_bins(items):
        raise _ambiguity_error(min(square), "," if "," in min(square) else " ")
    return bool(lengths) and lengths not in ({1}, {2})


def _are_bins(pairs: list[list[str]]) -> bool:
    """Whether the pairs are adjacent ranges. Not `[0, 1]`, `[1, 2]`, which could be classes."""
    try:
        bins = sorted((float(low), float(high)) for low, high in pairs)
    except ValueError:
        return False
    adjoin = all(0 <= after[0] - before[1] <= 1 for before, after in pairwise(bins))
    widths = {high - low for low, high in bins}
    return len(bins) > 1 and adjoin and min(widths) > 0 and widths != {1}


def _list_items(cell: str) -> list[str]:
    if not _LIST.fullmatch(cell):
        return [cell]
    inner = cell[1:-1].strip()
    items = ["".join(found) for found in _QUOTED.findall(inner)]
    if not items:
        items = re.split(r"[,\s]+", inner) if _all_numbers(inner.split()) else inner.split(",")
    if len(items) > 2 and {comparable(item) for item in items} <= {"0", "1"}:
        raise InputError(
            f"the label '{cell:.40}' holds a 1 or 0 for each class. Give each class a column of "
            "its own, or list the classes' names."
        )
    return items


def _commas_separate(cells: set[str]) -> bool:
    """Whether commas separate labels: they do if a piece is also a whole cell elsewhere."""
    pieces = Counter(piece.strip() for cell in cells if "," in cell for piece in cell.split(","))
    if pieces.keys() & (cells - {""}):
        return True
    if any(count > 1 for count in pieces.values()):
        raise _ambiguity_error(min(cell for cell in cells if "," in cell), ",")
    return False


def _spaces_separate(cells: set[str]) -> bool:
    """Whether spaces separate labels, as in `scab rust` but not in `golden retriever`."""
    words = {text: text.split() for text in map(tidy, cells) if text}
    spaced = {text: each for text, each in words.items() if len(each) > 1}
    if not spaced:
        return False
    combined = [text for text, each in spaced.items() if all(word in words for word in each)]
    uses = Counter(word for each in words.values() for word in set(each))
    if len(combined) >= 3 and len(combined) * 2 >= len(spaced):
        return True
    if _all_numbers(uses) and len(set(map(len, words.values()))) > 1:
        return True
    # Tags recur in many combinations, whereas a name usually has a word of its own.
    recurring = [text for text, each in spaced.items() if all(uses[word] > 1 for word in each)]
    sets = {frozenset(each) for each in words.values()}
    extended = [text for text in recurring if _extends_a_cell(spaced[text], sets)]
    firsts, lasts = ({each[at] for each in spaced.values()} for at in (0, -1))
    shuffled = len(words) >= len(uses) and bool(firsts & lasts)
    if combined or len(extended) * 4 >= len(words) or shuffled or _all_numbers(uses):
        raise _ambiguity_error(min(combined or extended or spaced), " ")
    return False


def _extends_a_cell(words: list[str], sets: set[frozenset[str]]) -> bool:
    """Whether these words, with one removed, make up another cell."""
    return any(frozenset(words) - {word} in sets for word in words)


def _ambiguity_error(example: str, separator: str) -> InputError:
    return InputError(
        f"'{example}' could be one label or several. Set data.label_separator to '{separator}' "
        "for several, or to '' for one."
    )


def _all_numbers(names: Collection[str]) -> bool:
    return bool(names) and all(_NUMBER.fullmatch(name) for name in names)


def _missing_values(names: set[str], as_written: bool) -> set[str]:
    never = {name for name in names if name.lower() in _NEVER_LABELS}
    doubtful = {name for name in names if name.lower() in _NOT_NUMBERS}
    return never | doubtful if _all_numbers(names - never - doubtful) and not as_written else never


def missing_groups(names: Collection[str]) -> set[str]:
    """The group names that mean "missing", such as `NA` among `P7` and `P8`.

    Among names without digits, an upper-case one may be a person's initials, and is kept.
    """
    doubtful = {
        name for name in names if name.lower() in _NOT_NUMBERS | _NEVER_LABELS | {"unknown"}
    }
    numbered = all(re.search(r"\d", name) for name in set(names) - doubtful - {""})
    return {name for name in doubtful if numbered or not (name.isalpha() and name.isupper())}


def placeholder(tested: set[Labels], others: set[Labels]) -> str | None:
    """The label of all test images, if it says that their class is withheld."""
    names = {name for labels in tested for name in labels}
    if len(names) != 1 or not others or any(names.intersection(each) for each in others):
        return None
    name = names.pop()
    return name if name.lower() in _NOT_NUMBERS or _WITHHELD.fullmatch(name.lower()) else None


def whole_numbers(names: Collection[str]) -> dict[str, str]:
    """Each name's spelling: `1.0` becomes `1` if some number is written in both ways."""
    short = {name: found[1] if (found := _WHOLE.fullmatch(name)) else name for name in names}
    return short if len(set(short.values())) < len(short) else {name: name for name in names}


def comparable(value: str) -> str:
    """A form in which a cell equals its YAML value: YAML reads `007` as 7, `TRUE` as True."""
    text = tidy(value).casefold()
    if not _NUMBER.fullmatch(text):
        return text
    whole = _WHOLE.fullmatch(text)
    return text if "." in text and not whole else str(int(whole[1] if whole else text))


def in_name(pattern: str, path: str) -> str:
    """What the pattern captures in a file's name, or "" if it does not match."""
    found = re.search(pattern, path if "/" in pattern else path.rpartition("/")[2])
    return (found[found.re.groups] or "") if found else ""


def misspelt_classes(classes: Iterable[str]) -> list[str]:
    """A problem for each set of classes that differ only in case or spaces: likely typos.

    Single letters are exempt: `a` and `A` may be different classes.
    """
    spellings = defaultdict(list)
    for name in classes:
        joined = re.sub(r"(?<=[^\W\d_]{2})_(?=[^\W\d_])|(?<!\d)\s|\s(?!\d)", "", name)
        spellings[joined.casefold() if len(joined) > 1 else joined].append(name)
    return [
        f"the classes {' and '.join(map(repr, names))} differ only in case or spaces. "
        "Spell them alike, or further apart."
        for names in spellings.values()
        if len(names) > 1
    ]


def encode(labels: Sequence[Labels], classes: Sequence[str], multilabel: bool) -> np.ndarray:
    """(N,) class numbers, or for multi-label data (N, K) of 1 and 0."""
    numbers = {name: number for number, name in enumerate(classes)}
    columns = np.array([numbers[name] for each in labels for name in each], int)
    if not multilabel:
        return columns
    matrix = np.zeros((len(labels), len(classes)), np.int8)
    matrix[np.repeat(np.arange(len(labels)), [len(each) for each in labels]), columns] = 1
    return matrix
