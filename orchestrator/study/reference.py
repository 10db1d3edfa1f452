"""The study file's JSON Schema and manual page, generated from the code that checks it.

python -m orchestrator.study.reference
"""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

from orchestrator.study.loading import WINNING_BACKBONE
from orchestrator.study.schema import Published, Search, StudyFile, Variant
from orchestrator.study.space import Choices, Range
from trainables.data.spec import DataSpec
from trainables.data.standard import STANDARD
from trainables.models.catalogue import BUILT_IN
from trainables.settings import Settings
from trainables.training.recipe import Recipe

SCHEMA_FILE = Path("search_spaces/study.schema.json")
PAGE_FILE = Path("docs/study-file.md")
MARKER = "<!-- Generated from here on by `python -m orchestrator.study.reference`. -->"

Schema = dict[str, Any]


def json_schema() -> Schema:
    shared: Schema = {}

    def of(kind: type[Settings]) -> Schema:
        schema = kind.model_json_schema()
        shared.update(schema.pop("$defs", {}))
        return _trimmed(schema)

    def searchable(kind: type[Settings]) -> Schema:
        schema = of(kind)
        for key, fixed in schema["properties"].items():
            if key not in ("name", "epochs"):
                forms = [fixed, {"$ref": "#/$defs/Range"}, {"$ref": "#/$defs/Choices"}]
                schema["properties"][key] = {
                    "description": fixed.pop("description"),
                    "anyOf": forms,
                }
        return schema

    by_name = [
        {
            "if": {"properties": {"name": {"enum": names}}, "required": ["name"]},
            "then": searchable(kind),
        }
        for kind, names in _families().items()
    ]
    name = {
        "anyOf": [
            {"enum": [*BUILT_IN, WINNING_BACKBONE]},
            {"type": "string", "pattern": r"^timm/|\.py:"},
        ]
    }
    data = of(DataSpec)
    data["properties"]["name"] = {"enum": list(STANDARD)}
    sections = {
        "data": data,
        "model": {
            "anyOf": [name, {"type": "object", "properties": {"name": name}, "allOf": by_name}]
        },
        "train": searchable(Recipe),
        "search": of(Search),
        "published": of(Published),
    }
    study, variant = of(StudyFile), of(Variant)
    for schema in (study, variant):
        schema["properties"] |= {key: {"$ref": f"#/$defs/{key}"} for key in sections}
    parts = {"Range": of(Range), "Choices": of(Choices), "Variant": variant, **sections}
    draft = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "A sweep study"}
    return draft | study | {"$defs": _trimmed(shared) | parts}


def schema_text() -> str:
    return json.dumps(json_schema(), indent=1, ensure_ascii=False) + "\n"


def page_text(current: str) -> str:
    """The page's own opening, then a table for each section."""
    parts = [current.partition(MARKER)[0] + MARKER]
    parts += ["## `data`", _table(DataSpec), f"Standard data sets: {_codes(list(STANDARD))}."]
    parts += ["## `train`", _table(Recipe), "## `search`", _table(Search), "## `model`"]
    for kind, names in _families().items():
        others = ", `timm/<name>`" if "resnet18" in names else ""
        parts += [f"### {_codes(names)}{others}", _table(kind, skip="name")]
        if defaults := kind.model_validate({"name": names[0]}).recipe_defaults():
            values = ", ".join(f"`{key}: {value}`" for key, value in defaults.items())
            parts.append(f"Its own defaults under `train`: {values}.")
    return "\n\n".join(parts) + "\n"


def _families() -> dict[Any, list[str]]:
    names = defaultdict(list)
    for name, kind in BUILT_IN.items():
        names[kind].append(name)
    return names


def _trimmed(schema: Any) -> Any:
    """Without the titles that pydantic makes of keys."""
    if isinstance(schema, dict):
        return {key: _trimmed(value) for key, value in schema.items() if key != "title"}
    return schema


def _codes(values: list[Any]) -> str:
    return ", ".join(f"`{value}`" for value in values)


def _table(kind: type[Settings], skip: str = "") -> str:
    rows = []
    for key, facts in kind.model_json_schema()["properties"].items():
        default = facts.get("default")
        shown = "" if default is None or isinstance(default, dict) else json.dumps(default)
        words = [each for form in facts.get("anyOf", [facts]) for each in form.get("enum", [])]
        meaning = " ".join(facts["description"].split())
        if words:
            meaning += f" Takes {_codes(words)}."
        if key in kind.conditions:
            parent, values = kind.conditions[key]
            meaning += f" Only if `{parent}` is {' or '.join(f'`{each}`' for each in values)}."
        if key != skip:
            shown, meaning = shown.strip('"'), meaning.replace("|", "\\|")
            rows.append(f"| `{key}` | {shown} | {meaning} |")
    if not rows:
        return "No options."
    return "\n".join(["| Key | Default | Meaning |", "|---|---|---|", *rows])


if __name__ == "__main__":
    SCHEMA_FILE.write_text(schema_text(), encoding="utf-8")
    PAGE_FILE.write_text(page_text(PAGE_FILE.read_text(encoding="utf-8")), encoding="utf-8")
