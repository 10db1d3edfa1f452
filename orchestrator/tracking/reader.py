"""Reading sweeps, winners and evidence from MLflow alone."""

import atexit
import json
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Run
from pydantic import ValidationError

from orchestrator.state.summary import Summary
from orchestrator.state.workspace import owner
from orchestrator.study.schema import study_of
from orchestrator.tracking import store
from orchestrator.tracking.location import Location
from trainables.errors import InputError, SweepError, suggestion
from trainables.evidence import Evidence, Pictures


@dataclass
class PublishedSweep:
    """Files are fetched when first asked for, and kept until exit: a model imports from them."""

    client: MlflowClient
    location: Location
    run: Run

    @property
    def name(self) -> str:
        return self.run.data.tags[store.NAME]

    @property
    def owner(self) -> str:
        return self.run.data.tags[store.OWNER]

    @property
    def id(self) -> str:
        return self.run.data.tags[store.SWEEP_ID]

    @property
    def has_winner(self) -> bool:
        return store.WINNER_RUN in self.run.data.tags

    @cached_property
    def summary(self) -> Summary:
        try:
            return Summary.model_validate_json(self._fetch(self.run, "summary.json").read_bytes())
        except ValidationError:
            raise SweepError(
                f"the summary of '{self.name}' in MLflow is damaged, or from another version of "
                "sweep. Name the other sweeps to leave it out."
            ) from None

    @cached_property
    def evidence(self) -> Evidence:
        return Evidence.load(self._evidence_folder)

    @cached_property
    def pictures(self) -> Pictures | None:
        """None where a user's images were kept off a remote server."""
        folder = self._evidence_folder
        return Pictures.load(folder) if (folder / Pictures.file).exists() else None

    @cached_property
    def curves(self) -> list[dict[str, Any]]:
        """The winner's metrics, one row per `fold` (REFIT for the final model) and `epoch`."""
        return json.loads((self._evidence_folder / "curves.json").read_bytes())

    @property
    def winning_study(self) -> str:
        return (self._evidence_folder / "study.yaml").read_text(encoding="utf-8")

    @cached_property
    def model_folder(self) -> Path:
        """What `Predictor.load` takes."""
        return self._fetch(self._winner_run, "model/data/model")

    @cached_property
    def _evidence_folder(self) -> Path:
        return self._fetch(self._winner_run, "evidence")

    @cached_property
    def _winner_run(self) -> Run:
        if not self.has_winner:
            raise SweepError(
                f"the sweep '{self.name}' has no winner yet: it is {self.summary.state}"
            )
        with store.explained(self.location):
            return self.client.get_run(self.run.data.tags[store.WINNER_RUN])

    @cached_property
    def _scratch(self) -> str:
        folder = tempfile.mkdtemp(prefix="sweep-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        return folder

    def _fetch(self, run: Run, path: str) -> Path:
        with store.explained(self.location):
            return Path(self.client.download_artifacts(run.info.run_id, path, self._scratch))


def published_sweeps(location: Location) -> list[PublishedSweep]:
    """The newest sweep of each owner and name, oldest first."""
    if location.embedded and not location.database.exists():
        return []
    with store.explained(location):
        client = store.connect(location)
        page = client.search_experiments()
        experiments = list(page)
        while page.token:
            page = client.search_experiments(page_token=page.token)
            experiments += page
        runs = store.search(client, [e.experiment_id for e in experiments], {store.KIND: "sweep"})
        sweeps = [
            PublishedSweep(client, location, run) for run in runs if store.NAME in run.data.tags
        ]
    return list({(sweep.owner, sweep.name): sweep for sweep in reversed(sweeps)}.values())


def find_sweeps(location: Location, names: Sequence[str] = ()) -> list[PublishedSweep]:
    """By sweep or study. Without names, all of your own, or if there are none, everyone's."""
    sweeps = published_sweeps(location)
    if not sweeps:
        raise InputError(f"MLflow at {location} has no sweeps yet. Try `sweep run quickstart`.")
    if not names:
        return _own(location, sweeps) or sweeps
    return list({each.id: each for n in names for each in _named(location, sweeps, n)}.values())


def find_winner(location: Location, name: str) -> PublishedSweep:
    sweeps = find_sweeps(location, [name])
    sweeps = [each for each in sweeps if name in (each.name, f"{each.owner}/{each.name}")] or sweeps
    if len(sweeps) > 1:
        raise InputError(f"name one variant of '{name}': {', '.join(s.name for s in sweeps)}")
    return sweeps[0]


def _own(location: Location, sweeps: list[PublishedSweep]) -> list[PublishedSweep]:
    """All that a workspace's own store holds is its user's, under whichever login it was made."""
    return sweeps if location.embedded else [each for each in sweeps if each.owner == owner()]


def _named(location: Location, sweeps: list[PublishedSweep], name: str) -> list[PublishedSweep]:
    def spellings(sweep: PublishedSweep) -> tuple[str, str]:
        return sweep.name, study_of(sweep.name)

    matches = [sweep for sweep in sweeps if name in spellings(sweep)]
    qualified = [s for s in sweeps if name in [f"{s.owner}/{each}" for each in spellings(s)]]
    if found := _own(location, matches) or qualified:
        return found
    if len(owners := sorted({sweep.owner for sweep in matches})) > 1:
        choices = ", ".join(f"{each}/{name}" for each in owners)
        raise InputError(f"several people have a sweep named '{name}'. Choose from: {choices}.")
    if not matches:
        hint = suggestion(name, {sweep.name for sweep in sweeps})
        raise InputError(f"MLflow at {location} has no sweep '{name}'. {hint}")
    return matches
