"""Reading sweeps, winners and evidence from MLflow alone."""

from functools import cached_property
from pathlib import Path

from mlflow import MlflowClient
from mlflow.artifacts import download_artifacts
from mlflow.entities import Run
from pydantic import ValidationError

from orchestrator.state.summary import Summary
from orchestrator.state.sweep_state import SweepState
from orchestrator.state.workspace import SweepFolder, Workspace
from orchestrator.tracking import store
from orchestrator.tracking.location import Location
from orchestrator.tracking.publisher import Publisher
from orchestrator.tracking.scratch import scratch_copy, scratch_folder
from orchestrator.tracking.stored import StoredSweep
from trainables.errors import SweepError


class PublishedSweep(StoredSweep):
    """Files are fetched when first asked for."""

    def __init__(self, client: MlflowClient, location: Location, run: Run) -> None:
        self.client, self.location, self.run = client, location, run
        self.tags = tags = run.data.tags
        self.id, self.name, self.owner = tags[store.SWEEP_ID], tags[store.NAME], tags[store.OWNER]

    @property
    def has_winner(self) -> bool:
        return store.WINNER_RUN in self.tags

    @property
    def came_to_nothing(self) -> bool:
        """Whether it failed or never trained. Running its study again replaces such a sweep."""
        failed = self.tags[store.STATE] == "failed"
        return not self.has_winner and (failed or not self.run.data.metrics.get("epochs"))

    def has_winner_of(self, state: SweepState) -> bool:
        """Also true if neither has a winner."""
        return self.tags.get(store.WINNER) == state.winner_key

    def is_up_to_date(self, state: SweepState, alive: bool) -> bool:
        """A running sweep is always a little behind, so only its winner has to agree."""
        return self.has_winner_of(state) and (
            alive
            or (
                self.tags.get(store.PUBLISHED) == str(state.last_event.id)
                and self.tags[store.STATE] == state.sweep_status(alive)
            )
        )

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
    def model_folder(self) -> Path:
        if (model_id := self.tags.get(store.WINNER_MODEL)) is None:
            return self._fetch(self._winner_run, "model/data/model")
        with store.explained(self.location):
            uri = self.client.get_logged_model(model_id).artifact_location
            if folder := store.local_folder(self.location, uri):
                return scratch_copy(folder / "data/model")
            options = {"dst_path": str(scratch_folder()), "tracking_uri": self.client.tracking_uri}
            return Path(download_artifacts(f"{uri}/data/model", **options))

    @cached_property
    def evidence_folder(self) -> Path:
        return self._fetch(self._winner_run, "evidence")

    @cached_property
    def _winner_run(self) -> Run:
        if not self.has_winner:
            raise self.no_winner()
        with store.explained(self.location):
            return self.client.get_run(self.tags[store.WINNER_RUN])

    def _fetch(self, run: Run, path: str) -> Path:
        with store.explained(self.location):
            # The client caches each run's folder by its id, which a copied workspace shares.
            if folder := store.local_folder(self.location, run.info.artifact_uri):
                return scratch_copy(folder / path)
            target = str(scratch_folder())
            return Path(self.client.download_artifacts(run.info.run_id, path, target))


def published_sweeps(location: Location) -> list[PublishedSweep]:
    """Oldest first."""
    if location.embedded and not location.database.exists():
        return []
    with store.explained(location):
        client = store.connect_for_reading(location)
        runs = store.search(client, store.experiments(client), {store.KIND: "sweep"})
        described = [run for run in runs if store.NAME in run.data.tags]
    described.sort(key=lambda run: run.info.start_time)
    return [PublishedSweep(client, location, run) for run in described]


def publish_temporarily(folders: list[SweepFolder]) -> list[PublishedSweep]:
    """To a store of their own that lasts until exit. Nothing is written to the workspace."""
    location = Location(Workspace(scratch_folder()), None)
    with store.explained(location):
        for folder in folders:
            publisher = Publisher(store.connect(location), location, folder, receipts=False)
            publisher.publish_all(folder.alive)
    return published_sweeps(location)
