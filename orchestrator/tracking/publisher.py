"""Bringing MLflow up to date with one sweep's ledger.

Runs are found by their tags, and MLflow ignores a point that it already has, so any part may be
sent again after a crash.
"""

import time
from collections import defaultdict
from collections.abc import Callable

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag
from mlflow.exceptions import MlflowException

from orchestrator.scores.baseline import with_baseline
from orchestrator.state.ledger import Event
from orchestrator.state.workspace import SweepFolder
from orchestrator.study.files import dump_yaml
from orchestrator.study.schema import study_of
from orchestrator.tracking import records, store
from orchestrator.tracking.location import Location, Receipt
from orchestrator.tracking.winner import log_winner

_EVENTS = 200  # per round, so that an interrupt need not wait for a long backlog
_SUMMARY_SECONDS = 20
SWEEP = "sweep"


class Publisher:
    """After an error, make a new one: it finds out from the store what has arrived."""

    def __init__(
        self, client: MlflowClient, location: Location, folder: SweepFolder, receipts: bool = True
    ) -> None:
        self.client, self.location, self.folder, self.receipts = client, location, folder, receipts
        self.state = folder.initial_state()
        self.experiment = self._experiment(study_of(self.state.about.name))
        runs = list(store.search(client, [self.experiment], self._identity))
        self.runs = {run.data.tags[store.KEY]: run.info.run_id for run in runs}
        self.statuses = {run.data.tags[store.KEY]: run.info.status for run in runs}
        tags = next((r.data.tags for r in runs if r.data.tags[store.KEY] == SWEEP), {})
        self.published = int(tags.get(store.PUBLISHED, 0))  # the last event that the store has
        with folder.read_ledger() as ledger:
            for event in ledger.events(after=1, limit=max(self.published - 1, 0)):
                if not self._has_run_for(event):  # deleted in MLflow, so send it again from here
                    break
                self.state.apply(event)
        in_place = self.runs.get(tags.get(store.WINNER, "")) == tags.get(store.WINNER_RUN)
        self.winner = tags.get(store.WINNER) if in_place else None
        self.described: set[str] = set()  # runs whose parameters have been sent
        self.summarised = 0.0

    def publish(self, alive: bool) -> bool:
        """One round; True if nothing is left. `alive` says whether the sweep is being run."""
        with self.folder.read_ledger() as ledger:
            events = list(ledger.events(self.state.last_event.id, _EVENTS))
        self._run(SWEEP, self.state.about.name, self.state.last_event.time)
        points: dict[str, list[Metric]] = defaultdict(list)
        touched: dict[str, Event] = {}
        for event in events:
            self.state.apply(event)
            if (number := event.data.get("number")) is None:
                continue
            for key in {str(number), records.key_of(number, event.data.get("fold"))}:
                touched.setdefault(key, event)
            if event.kind == "epoch":
                points[records.key_of(number, event.data["fold"])] += records.epoch_metrics(event)

        caught_up = len(events) < _EVENTS
        alive = (alive or not caught_up) and self.state.ended is None
        keys = {*touched, *self._open_or_killed(lambda number: not alive or number in touched)}
        for key in sorted(keys, key=lambda key: [int(part) for part in key.split("/")]):
            began = touched.get(key, self.state.last_event).time
            self._write(key, self._record(key, alive), began, points[key])
        for event in events:
            if event.kind == "failed" and event.data["traceback"]:
                run = self.runs[str(event.data["number"])]
                self.client.log_text(run, event.data["traceback"], "traceback.txt")
        stale = events and time.monotonic() - self.summarised > _SUMMARY_SECONDS
        if stale or not alive:
            self._summarise(alive)
        return caught_up

    def publish_all(self, alive: bool = False) -> None:
        while not self.publish(alive):
            pass

    def abandon(self) -> None:
        """Leave no run open, when there is no time to catch up."""
        for key, status in self.statuses.items():
            if status == "RUNNING":
                self.client.set_terminated(self.runs[key], "KILLED")

    @property
    def _identity(self) -> dict[str, str]:
        return {store.SWEEP_ID: self.state.about.id}

    def _has_run_for(self, event: Event) -> bool:
        number = event.data.get("number")
        return number is None or records.key_of(number, event.data.get("fold")) in self.runs

    def _experiment(self, name: str) -> str:
        if (found := self.client.get_experiment_by_name(name)) is None:
            own = (self.location.artifacts / self.state.about.id[:8]).as_uri()
            # Without this tag the UI opens an experiment on its pages for language models.
            tags = {"mlflow.experimentKind": "custom_model_development"}
            try:
                return self.client.create_experiment(
                    name, None if self.location.remote else own, tags
                )
            except MlflowException:  # another run may just have made it
                if (found := self.client.get_experiment_by_name(name)) is None:
                    raise
        if found.lifecycle_stage != "active":
            self.client.restore_experiment(found.experiment_id)
        return found.experiment_id

    def _open_or_killed(self, selected: Callable[[str], bool]) -> list[str]:
        """Runs whose status may be out of date, of the selected candidates in the state so far."""
        known = len(self.state.candidates)
        return [
            key
            for key, status in self.statuses.items()
            if key != SWEEP
            and status in ("RUNNING", "KILLED")
            and int(number := key.partition("/")[0]) < known
            and selected(number)
        ]

    def _record(self, key: str, alive: bool) -> records.Record:
        number, _, fold = key.partition("/")
        if fold:
            return records.fold_record(self.state, int(number), int(fold), alive)
        return records.candidate_record(self.state, int(number), alive)

    def _run(self, key: str, name: str, began: float) -> str:
        if key not in self.runs:
            kind = SWEEP if key == SWEEP else "fold" if "/" in key else "candidate"
            tags = self._identity | {store.KEY: key, store.KIND: kind}
            tags |= {"mlflow.user": self.state.about.owner, "mlflow.source.name": "sweep run"}
            if key != SWEEP:
                tags["mlflow.parentRunId"] = self.runs[key.rpartition("/")[0] or SWEEP]
            run = self.client.create_run(self.experiment, int(began * 1000), tags, name)
            self.runs[key], self.statuses[key] = run.info.run_id, "RUNNING"
        return self.runs[key]

    def _write(self, key: str, record: records.Record, began: float, points: list[Metric]) -> None:
        run, now = self._run(key, record.name, began), int(self.state.last_event.time * 1000)
        points = points + [
            Metric(k, value, now, record.step) for k, value in record.metrics.items()
        ]
        pairs = {} if key in self.described else records.param_pairs(record.params)
        params = [Param(name, value) for name, value in pairs.items()]
        tags = [RunTag(*pair) for pair in (record.tags | {store.STATE: record.state}).items()]
        self.client.log_batch(run, points, params, tags)  # which splits what is too much for a call
        self.described.add(key)
        if record.status != self.statuses[key]:
            if record.status == "RUNNING":
                self.client.update_run(run, "RUNNING")
            else:
                self.client.set_terminated(run, record.status, now)
            self.statuses[key] = record.status

    def _summarise(self, alive: bool) -> None:
        summary, run = with_baseline(self.state.summary(alive), self.folder), self.runs[SWEEP]
        record, receipt = records.sweep_record(summary), Receipt(event=self.state.last_event.id)
        if summary.best is not None:
            key = str(summary.best.number)
            files = self.folder.winner(summary.best.number)
            if self.winner != key and files.exists():  # if not, a later event replaces it
                data = summary.study.data
                pictures = not self.location.remote or data.path is None or data.share_pictures
                log_winner(self.client, self.runs[key], files, pictures)
                self.winner = key
            if self.winner == key:
                record.tags |= {store.WINNER: key, store.WINNER_RUN: self.runs[key]}
                summary.best.model_uri = f"runs:/{self.runs[key]}/model"
                receipt.winner, receipt.model_uri = summary.best.number, self._model_uri(key)
        if SWEEP not in self.described:
            self.client.log_text(run, dump_yaml(summary.study.document()), "study.yaml")
        self.client.log_text(run, summary.model_dump_json(indent=1), "summary.json")
        record.tags[store.PUBLISHED] = str(self.state.last_event.id)
        self._write(SWEEP, record, self.state.last_event.time, [])
        if self.receipts:
            receipt.write(self.location, self.folder)
        self.summarised = time.monotonic()

    def _model_uri(self, key: str) -> str | None:
        """In the workspace's own store a path, which loads without naming the store."""
        if not self.location.embedded:
            return f"runs:/{self.runs[key]}/model"
        folder = store.local_artifacts(self.location, self.client.get_run(self.runs[key]))
        if folder is None:  # the user made this experiment, with another place for its files
            return None
        return (folder / "model").relative_to(self.location.workspace.root).as_posix()
