"""Errors that are the user's to read, so they are shown without a traceback."""

import difflib
from collections.abc import Iterable, Sequence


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


def first_line(error: BaseException) -> str:
    """CUDA's messages go on with lines of general advice."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


def nearest(word: str, valid: Iterable[str]) -> str:
    """A sentence that offers the nearest valid spelling, or nothing if none is near."""
    matches = difflib.get_close_matches(word.lower(), list(valid), n=1)
    return f"Did you mean '{matches[0]}'?" if matches else ""


def suggestion(word: str, valid: Iterable[str]) -> str:
    """The nearest valid spelling, or else all of them."""
    names = sorted(valid)
    return nearest(word, names) or (f"Choose from: {', '.join(names)}." if names else "")


def listed(heading: str, problems: Iterable[str]) -> str:
    return "\n  ".join([f"{heading}:", *problems])


def examples(names: Sequence[str]) -> str:
    return ", ".join(names[:5]) + (", …" if len(names) > 5 else "")
