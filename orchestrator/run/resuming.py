"""Whether a study still describes the sweep that was stored under its name."""

import json
from pathlib import Path
from typing import Any

from orchestrator.state.sweep_state import SweepState
from orchestrator.study.functions import ByFunction
from orchestrator.study.loading import Sweep
from orchestrator.study.merging import SECTIONS
from orchestrator.study.schema import Study
from trainables.data.spec import READING_KEYS
from trainables.training.recipe import FUNCTION_ARGUMENTS, Recipe
from trainables.user_code import is_custom

READING = ("data.path", *(f"data.{key}" for key in READING_KEYS))
# Keys that may change on resuming: budgets, and those for reading data, which is compared by its
# fingerprint instead.
_MAY_CHANGE = ("search.candidates", "search.checkpoint_gb", *READING)


def flatten(study: Study) -> dict[str, Any]:
    document = study.model_dump(mode="json")
    return {f"{s}.{key}": value for s in SECTIONS for key, value in document[s].items()}


def with_stored_defaults(sweep: Sweep, stored: SweepState) -> Study:
    """The study with the stored values of keys never set, in case a default has changed."""
    given, before, now = (
        sweep.given | stored.given,
        flatten(stored.about.study),
        flatten(sweep.study),
    )
    return sweep.study.with_values({k: v for k, v in before.items() if k in now and k not in given})


def changed_ranges(before: Study, now: Study) -> dict[str, Any]:
    """The new ranges or choices of keys that both search. A sweep can go on with those."""
    searched = before.space.dimensions.keys() & now.space.dimensions.keys()
    old, new = flatten(before), flatten(now)
    alike = [
        k for k in searched if type(before.space.dimensions[k]) is type(now.space.dimensions[k])
    ]
    return {key: new[key] for key in sorted(alike) if old[key] != new[key]}


def changes(
    stored: SweepState, sweep: Sweep, fingerprint: str, code: str | None, recipe_code: ByFunction
) -> list[str]:
    """A line for each difference that keeps the stored sweep from being resumed."""
    before, now = _comparable(stored.about.study), _comparable(sweep.study)
    # A key that is new and left to its default came with a later version, and changes nothing.
    keys = [key for key in before | now if key in before or key in sweep.given]
    free = {*_MAY_CHANGE, *changed_ranges(stored.about.study, sweep.study)}
    changed = [
        f"{key}: was {json.dumps(before.get(key))}, is now {json.dumps(now.get(key))}"
        for key in keys
        if key not in free and before.get(key) != now.get(key)
    ]
    if fingerprint != stored.about.data.fingerprint:
        changed.append(
            "data: the images, their labels, groups or own split have changed, or this version "
            "reads them differently (see the changelog)"
        )
    if code != stored.code:
        changed.append("model: its code has changed")
    for key in FUNCTION_ARGUMENTS:
        was, entries = stored.recipe_code.get(key, {}), recipe_code.get(key, {})
        if was.keys() != entries.keys():
            changed.append(f"train.{key}: a function of your own has been added or removed")
        elif was != entries:
            changed.append(f"train.{key}: its code has changed")
    return changed


def _comparable(study: Study) -> dict[str, Any]:
    # A recipe that was stored before a key existed trains with that key's default.
    values = {f"train.{key}": value for key, value in Recipe()} | flatten(study)
    if is_custom(values["model.name"]):
        values["model.name"] = Path(values["model.name"]).name
    return values
