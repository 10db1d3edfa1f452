"""Finding the sweeps that a name means: `[OWNER/]NAME[@ID]`, where NAME is a sweep or a study.

Names are not unique on a shared server, and MLflow may be behind. So a name that the workspace has
means the workspace's sweep, with the winner that its ledger names.
"""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING, TypeVar

from orchestrator.state.summary import About
from orchestrator.state.workspace import SweepFolder, named, owner
from orchestrator.study.schema import study_of
from orchestrator.tracking.location import Location, Receipt
from orchestrator.tracking.stored import LocalSweep, StoredSweep
from orchestrator.tracking.sync import try_to_sync
from trainables.errors import InputError, SweepError, suggestion

if TYPE_CHECKING:
    from orchestrator.tracking.published import PublishedSweep

_WITH_ID = re.compile(r"(.+)@([0-9a-f]{4,32})", re.DOTALL)
_Sweep = TypeVar("_Sweep", bound=About | StoredSweep)


def find_winner(location: Location, name: str) -> StoredSweep:
    """From the workspace's own files if it has the sweep, and otherwise from MLflow."""
    if not (folders := _in_workspace(location, name)):
        return _only(name, _in_mlflow(location, _published(location), name))
    folder = location.workspace.folder(_only(name, [_about(each) for each in folders]).name)
    state = folder.state()
    if Receipt.read(location, folder).event != state.last_event.id:
        try_to_sync(location, folder)
    if state.winner_key is not None and not folder.winner(state.winner_key).exists():
        for sweep in _published(location):
            if sweep.id == state.about.id and sweep.has_winner_of(state):
                return sweep
    return LocalSweep(location, folder)


def find_sweeps(location: Location, names: Sequence[str] = ()) -> list["PublishedSweep"]:
    """In MLflow. Without names, all of your own, or if there are none, everyone's."""
    sweeps = _published(location)
    if names:
        local = {name: _in_workspace(location, name) for name in names}
        wanted = list(dict.fromkeys(folder for each in local.values() for folder in each))
        current = _up_to_date(location, sweeps, wanted)
        found = []
        for name, folders in local.items():
            found += [sweep for folder, sweep in current.items() if folder in folders]
            found += [] if folders else _in_mlflow(location, sweeps, name)
    else:
        found = list(_up_to_date(location, sweeps, location.workspace.folders()).values())
        taken = {sweep.name for sweep in found}
        found += [s for s in _own(location, _unreplaced(location, sweeps)) if s.name not in taken]
        if not (found := sorted(found or _unreplaced(location, sweeps), key=_started)):
            raise _no_sweeps(location)
    found = list({sweep.id: sweep for sweep in found}.values())
    for sweep in _namesakes(found):  # so that a report can tell them apart
        sweep.summary.name = _name_with_id(sweep)
    return found


def _in_workspace(location: Location, name: str) -> list[SweepFolder]:
    folders = location.workspace.folders()
    if found := named(name, folders):
        return found
    mentioned = [each for each in folders if study_of(each.name) in name]
    return [each for each in mentioned if _matching(name, [_about(each)])]


def _about(folder: SweepFolder) -> About:
    return folder.initial_state().about.model_copy(update={"name": folder.name})


def _up_to_date(
    location: Location, sweeps: list["PublishedSweep"], folders: list[SweepFolder]
) -> dict[SweepFolder, "PublishedSweep"]:
    """Each folder's sweep in MLflow: in a temporary store, if the real one cannot be caught up."""
    from orchestrator.tracking.published import publish_temporarily

    states, found = {folder: folder.state() for folder in folders}, {}

    def still_missing(published: list["PublishedSweep"], exact: bool = True) -> list[SweepFolder]:
        by_id = {sweep.id: sweep for sweep in published}
        for folder, state in states.items():
            sweep = by_id.get(state.about.id)
            if sweep is not None and (not exact or sweep.is_up_to_date(state, folder.alive)):
                found[folder] = sweep
        return [folder for folder in folders if folder not in found]

    if behind := still_missing(sweeps):
        for folder in behind:
            try_to_sync(location, folder)
        if behind := still_missing(_published(location)):
            still_missing(publish_temporarily(behind), exact=False)
    return dict(sorted(found.items(), key=lambda pair: _started(pair[1])))


def _published(location: Location) -> list["PublishedSweep"]:
    """Without those that are half deleted."""
    from orchestrator.tracking.published import published_sweeps

    deleted: set[str] = set()
    for folder in location.workspace.being_deleted():
        with suppress(SweepError):  # its ledger is removed last
            deleted.update(folder.initial_state().ids)
    return [sweep for sweep in published_sweeps(location) if sweep.id not in deleted]


def _in_mlflow(
    location: Location, sweeps: list["PublishedSweep"], name: str
) -> list["PublishedSweep"]:
    """Your own, or else those of the one person who has that name."""
    matches = _matching(name, sweeps)
    if not matches:
        raise _not_found(location, sweeps, name)
    matches = _unreplaced(location, matches)
    mine = [each for each in _own(location, matches) if name in (each.name, study_of(each.name))]
    matches = mine or [each for each in matches if name.startswith(f"{each.owner}/")] or matches
    if not mine and len(owners := sorted({sweep.owner for sweep in matches})) > 1:
        choices = ", ".join(f"{each}/{name}" for each in owners)
        raise InputError(f"several people have a sweep named '{name}'. Choose from: {choices}.")
    if namesakes := _namesakes(matches):
        raise InputError(
            f"'{name}' is ambiguous: MLflow at {location} has different sweeps of that name, and "
            f"this workspace has none. Name one of them:{_choices(namesakes)}"
        )
    return matches


def _matching(name: str, sweeps: list[_Sweep]) -> list[_Sweep]:
    """A name that only looks as if it ended in an id is tried whole first."""

    def spellings(sweep: _Sweep) -> list[str]:
        plain = [sweep.name, study_of(sweep.name)]
        return plain + [f"{sweep.owner}/{each}" for each in plain]

    found = [sweep for sweep in sweeps if name in spellings(sweep)]
    if not found and (parts := _WITH_ID.fullmatch(name)):
        return [s for s in sweeps if parts[1] in spellings(s) and s.id.startswith(parts[2])]
    return found


def _only(name: str, sweeps: list[_Sweep]) -> _Sweep:
    """A sweep that is named like a study comes before that study's variants."""
    sweeps = [each for each in sweeps if name in (each.name, f"{each.owner}/{each.name}")] or sweeps
    if len(sweeps) > 1:
        raise InputError(f"name one variant of '{name}': {', '.join(s.name for s in sweeps)}")
    return sweeps[0]


def _own(location: Location, sweeps: list["PublishedSweep"]) -> list["PublishedSweep"]:
    """All that a workspace's own store holds is its user's, under whichever login it was made."""
    return sweeps if location.embedded else [each for each in sweeps if each.owner == owner()]


def _unreplaced(location: Location, sweeps: list["PublishedSweep"]) -> list["PublishedSweep"]:
    """A later sweep replaces a failed attempt. In a workspace's own store it replaces any."""
    newest = {(sweep.owner, sweep.name): sweep for sweep in sweeps}
    return [
        sweep
        for sweep in sweeps
        if sweep is newest[sweep.owner, sweep.name]
        or not (location.embedded or sweep.came_to_nothing)
    ]


def _namesakes(sweeps: list["PublishedSweep"]) -> list["PublishedSweep"]:
    counts = Counter((sweep.owner, sweep.name) for sweep in sweeps)
    return [sweep for sweep in sweeps if counts[sweep.owner, sweep.name] > 1]


def _started(sweep: "PublishedSweep") -> datetime:
    return datetime.fromtimestamp(sweep.run.info.start_time / 1000)


def _name_with_id(sweep: StoredSweep) -> str:
    return f"{sweep.name}@{sweep.id[:8]}"


def _choices(sweeps: list["PublishedSweep"]) -> str:
    return "".join(
        f"\n  {_name_with_id(each)}  started {_started(each):%Y-%m-%d %H:%M} by {each.owner}, "
        f"on {each.summary.study.data.path or each.summary.data.name}, {each.summary.state}"
        for each in sweeps
    )


def _no_sweeps(location: Location) -> InputError:
    return InputError(f"MLflow at {location} has no sweeps yet. Try `sweep run quickstart`.")


def _not_found(location: Location, sweeps: list["PublishedSweep"], name: str) -> InputError:
    names = {each.name for each in sweeps} | {each.name for each in location.workspace.folders()}
    if not names:
        return _no_sweeps(location)
    hint = suggestion(name, names)
    if (parts := _WITH_ID.fullmatch(name)) and (others := _matching(parts[1], sweeps)):
        hint = f"It has:{_choices(others)}"
    return InputError(f"MLflow at {location} has no sweep '{name}'. {hint}")
