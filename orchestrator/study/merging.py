"""Merging a variant or a command-line override into a study. Each of those is called a layer."""

import copy
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from orchestrator.study.files import Document, parse_yaml
from orchestrator.study.functions import rename_functions
from orchestrator.study.resolving import within
from trainables.data.spec import READING_KEYS
from trainables.errors import InputError
from trainables.user_code import is_custom

SECTIONS = ("data", "model", "train", "search")
SPLIT_KEYS = ("test", "folds", "validation", "limit", "seed")


def with_absolute_paths(layer: Document, folder: Path) -> Document:
    """A copy without empty sections, and with data and code paths resolved against `folder`."""
    layer = {key: copy.copy(value) for key, value in layer.items() if value is not None}
    if isinstance(layer.get("model"), str):
        layer["model"] = {"name": layer["model"]}
    if isinstance(path := layer.get("data", {}).get("path"), str | int):
        layer["data"]["path"] = _absolute(str(path), folder)
    if isinstance(name := layer.get("model", {}).get("name"), str) and is_custom(name):
        layer["model"]["name"] = absolute_function(name, folder)
    if "train" in layer:
        layer["train"] = rename_functions(
            layer["train"], lambda _, name: absolute_function(name, folder)
        )
    return layer


def absolute_function(name: str, folder: Path) -> str:
    file, function = name.rsplit(":", 1)
    return f"{_absolute(file, folder)}:{function}"


def _absolute(path: str, folder: Path) -> str:
    return str((folder / Path(path.replace("\\", "/")).expanduser()).resolve())


def merge(base: Document, layer: Document) -> Document:
    """Merge key by key within each section, so a range is replaced whole.

    Another model discards the old model's keys, and other data discards all but the split keys.
    """
    below = {section: base.get(section, {}) for section in SECTIONS}
    if _names_another(below["model"], layer.get("model", {}), ("name",)):
        below["model"] = {}
    if _names_another(below["data"], layer.get("data", {}), ("name", "path")):
        below["data"] = {key: value for key, value in below["data"].items() if key in SPLIT_KEYS}
    sections = {section: below[section] | layer.get(section, {}) for section in SECTIONS}
    return base | layer | {section: values for section, values in sections.items() if values}


def _names_another(below: Document, above: Document, keys: tuple[str, ...]) -> bool:
    named = any(key in below for key in keys)
    return named and any(key in above and above[key] != below.get(key) for key in keys)


def parse_overrides(assignments: Iterable[str]) -> dict[str, Any]:
    """From `--set`'s `key=value` words, whose values are YAML."""
    overrides = {}
    for assignment in assignments:
        with within(f"--set {assignment}"):
            key, equals, value = assignment.partition("=")
            if not equals:
                raise InputError("write it as key=value, such as data.limit=2000")
            overrides[key.strip()] = parse_yaml(value)
    return overrides


def override_layer(document: Document, overrides: dict[str, Any]) -> Document:
    """From dotted keys: `train.lr` replaces a value or range, `train.lr.high` one end of it."""
    layer: Document = {}
    for dotted, value in overrides.items():
        section, *keys = dotted.split(".")
        if not keys:
            layer[section] = value
            continue
        values = layer.setdefault(section, {})
        if not isinstance(values, dict):
            raise InputError(f"{dotted}: `{section}` is also set as a whole")
        if len(keys) > 1:
            below = document.get(section, {}) if section in (*SECTIONS, "published") else {}
            whole = values.get(keys[0], below.get(keys[0]))
            value = (whole if isinstance(whole, dict) else {}) | {".".join(keys[1:]): value}
        values[keys[0]] = value
    return layer


def with_reading_keys(document: Document, flags: Document) -> Document:
    """Keep the study's keys for reading data under `--set data.path`, which `merge` would discard.

    A new path is usually the same data in another place, and its groups must not be lost.
    """
    if "path" not in (data := flags.get("data") or {}):
        return flags
    kept = {key: value for key, value in document.get("data", {}).items() if key in READING_KEYS}
    return flags | {"data": kept | data}
