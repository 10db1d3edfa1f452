"""Sweeps that take their values `from` another sweep of the workspace."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from orchestrator.state.sweep_state import SweepState
from orchestrator.state.workspace import SweepFolder, Workspace
from orchestrator.study.functions import rename_functions
from orchestrator.study.schema import Study
from trainables.errors import SweepError


def inherited_config(workspace: Workspace, name: str) -> dict[str, Any] | None:
    """A sweep's `model` and `train` sections at its winning values, or None without a winner."""
    folder = workspace.folder(name)
    state = folder.state() if folder.exists else None
    if state is None or state.won is None or state.winner_key is None:
        return None
    number, files = state.won["number"], folder.winner(state.winner_key)
    sections = state.about.study.inherited_config(state.candidates[number].params)
    # Code comes from the winner's own copy, as the files may have moved or changed.
    copies = files / "evidence" / "code"
    sections["train"] = rename_functions(
        sections["train"], lambda key, name: str(copies / key / Path(name).name)
    )
    if state.code is not None:
        file = Path(sections["model"]["name"]).name
        sections["model"]["name"] = str(files / "model" / "code" / file)
    return sections


def ancestors(workspace: Workspace, study: Study) -> Iterator[tuple[SweepFolder, Study]]:
    """The sweep that the study takes its values from, then the one behind that, and so on."""
    seen = set()  # a name can be deleted and used again, which may close a circle
    while study.parent is not None and study.parent not in seen:
        seen.add(study.parent)
        if not (folder := workspace.folder(study.parent)).exists:
            return
        study = folder.initial_state().about.study
        yield folder, study


def dependents(workspace: Workspace, names: Collection[str]) -> list[SweepState]:
    """The other sweeps that take values from any of these, directly or through another."""
    found = []
    for folder in workspace.folders():
        with suppress(SweepError):  # a damaged sweep must not keep others from being deleted
            state = folder.initial_state()
            behind = (each.name for each, _ in ancestors(workspace, state.about.study))
            if folder.name not in names and any(name in names for name in behind):
                found.append(state)
    return found
