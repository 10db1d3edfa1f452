"""The user's own functions that a study's `train` section names, fixed or among choices."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from trainables.errors import InputError
from trainables.training.recipe import FUNCTION_ARGUMENTS
from trainables.user_code import is_custom, store_function

# The recipe's key -> a function's short name, `file.py:function` -> something about it.
ByFunction = dict[str, dict[str, str]]


def rename_functions(train: dict[str, Any], rename: Callable[[str, str], str]) -> dict[str, Any]:
    """A copy of the section with `rename(key, name)` in place of each function's name."""

    def renamed(key: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {part: renamed(key, each) for part, each in value.items()}
        if isinstance(value, list):
            return [renamed(key, each) for each in value]
        return rename(key, value) if isinstance(value, str) and is_custom(value) else value

    result = dict(train)
    for dotted, value in train.items():
        key = str(dotted).partition(".")[0]  # an override may name `loss.choices`
        if key in FUNCTION_ARGUMENTS:
            result[dotted] = renamed(key, value)
    return result


def without_folders(train: dict[str, Any]) -> tuple[dict[str, Any], ByFunction]:
    """The section with short names, and the full name of each.

    Candidates hold the short ones, so they stay valid when the files move.
    """
    full_names: ByFunction = {}

    def shorten(key: str, name: str) -> str:
        short = Path(name).name
        if (known := full_names.setdefault(key, {}).setdefault(short, name)) != name:
            raise InputError(f"train.{key}: {known} and {name} have the same name. Rename one.")
        return short

    return rename_functions(train, shorten), full_names


def store_functions(full_names: ByFunction) -> ByFunction:
    """Check each function, cache its code, and name the cache entries."""
    return {
        key: {
            short: store_function(f"train.{key}", name, FUNCTION_ARGUMENTS[key])
            for short, name in names.items()
        }
        for key, names in full_names.items()
    }
