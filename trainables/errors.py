"""Errors that are the user's to read, so they are shown without a traceback."""

import difflib
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence

_MOST_LINES = 20  # of one kind of problem, and of kinds
_MOST_CHOICES = 40


class SweepError(Exception):
    """Something stopped the work, and the message says what."""

    exit_status = 1


class InputError(SweepError):
    """A study, a data set or an argument is wrong."""

    exit_status = 2


class UnavailableError(SweepError):
    """Data or weights can be neither found nor downloaded."""


class GpuError(SweepError):
    """A GPU cannot train, through no fault of any model."""


def nearest(word: str, valid: Iterable[str]) -> str:
    """Sentences that name an invisible character and a near valid spelling, if there are any."""
    matches = difflib.get_close_matches(word.lower(), list(valid), n=1)
    offer = f"Did you mean '{matches[0]}'?" if matches else ""
    return f"{invisible(word)} {offer}".strip()


def suggestion(word: str, valid: Iterable[str]) -> str:
    """The nearest valid spelling, or else all of them."""
    names = sorted(valid)
    shown = ", ".join(names[:_MOST_CHOICES]) + (", …" if len(names) > _MOST_CHOICES else "")
    return nearest(word, names) or (f"Choose from: {shown}." if names else "")


def invisible(text: str) -> str:
    """A sentence that names the first character that cannot be seen, or nothing."""
    for character in text:
        if not character.isprintable() and character not in "\t\r\n":
            name = unicodedata.name(character, "a control character").lower()
            return f"It holds the invisible character U+{ord(character):04X} ({name})."
    return ""


def listed(heading: str, problems: Iterable[str]) -> str:
    """A heading over a list of `place: reason` problems. Many with one reason become one line."""
    places = defaultdict(list)
    for problem in (lines := list(problems)):
        place, _, reason = problem.partition(": ")
        places[reason].append(place)
    common = {why: where for why, where in places.items() if why and len(where) > _MOST_LINES}
    lines = [
        *(f"{why} ({len(where):,} times): {examples(where)}" for why, where in common.items()),
        *(line for line in lines if line.partition(": ")[2] not in common),
    ]
    if len(lines) > 2 * _MOST_LINES:
        lines[_MOST_LINES:] = [f"and {len(lines) - _MOST_LINES:,} more"]
    return "\n  ".join([f"{heading}:", *lines])


def examples(names: Sequence[str]) -> str:
    return ", ".join(names[:5]) + (", …" if len(names) > 5 else "")
