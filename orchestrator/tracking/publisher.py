"""Bringing MLflow up to date with one sweep's ledger.

It folds the ledger into a state, and sends the difference between that and what the store has. So
it can be cut off anywhere and repeated, and it brings an earlier version's records up to date.
"""

import logging
import math
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import LoggedModel

from orchestrator.scores.baseline import with_baseline
from orchestrator.state.ledger import Event
from orchestrator.state.summary import Best, Summary
from orchestrator.state.workspace import SweepFolder
from orchestrator.study.files import dump_yaml
from orchestrator.tracking import descriptions, links, records, store
from orchestrator.tracking.datasets import dataset_inputs
from orchestrator.tracking.experiments import experiment_for
from orchestrator.tracking.location import Location, Receipt
from orchestrator.tracking.records import SWEEP, Record, key_of
from orchestrator.tracking.runs import DESCRIPTION, StoredRun, SweepRuns, description_tags
from orchestrator.tracking.winner import publish_winner
from trainables.jobs import REFIT

_CANDIDATES = 10  # per round, so that an interrupt need not wait for a long backlog
_SUMMARY_SECONDS = 20
_FIGURE_SECONDS = 60
_LIVE_RANKS = 20  # kept current during a run; a new candidate shifts the rank of all below it
_DRAWN = "sweep.figures"  # the event that the figures are for
_REPEATS = "sweep.repeats"  # the winner and the seeds whose predictions have been sent
_TRACEBACK = "sweep.traceback_event"


class Publisher:
    """After an error, make a new one: it finds out from the store what has arrived."""

    def __init__(
        self, client: MlflowClient, location: Location, folder: SweepFolder, receipts: bool = True
    ) -> None:
        self.client, self.location, self.folder, self.receipts = client, location, folder, receipts
        self.state = folder.initial_state()
        self.about, created = self.state.about, _ms(self.state.last_event.time)
        self.experiment = experiment_for(client, location, self.about, created)
        self.runs = SweepRuns(client, self.experiment, self.about)
        if self.runs.is_deleted(SWEEP):  # reports need it, and so it comes back whole
            for key in self.runs.stored:
                self.runs.restore(key)
        self.sweep_run = self.runs.ensure(SWEEP, self.about.name, created)
        self.published = int(self.sweep_run.tags.get(store.PUBLISHED, 0))  # the last event there

        self.start_ms: dict[str, int] = {}  # by run
        self.epoch_ms: dict[str, list[int]] = defaultdict(list)  # when each ended, by fold's run
        self.failures: dict[int, Event] = {}
        self.refitting = False
        self.changed: set[int] = set()  # candidates whose runs may be out of date
        self.phase: tuple[bool, bool] | None = None  # whether it is alive, and searching
        self.summarised_at = -math.inf
        self.drawn_at = time.monotonic()

    def publish(self, alive: bool) -> bool:
        """One round; True if nothing is left. `alive` says whether the sweep is being run."""
        backlog = alive and bool(self.changed)  # which a busy run must not keep adding to
        if not backlog:
            self._read_ledger()
        state, alive = self.state, alive and self.state.ended is None
        if (phase := (alive, alive and not self.refitting)) != self.phase:
            self.phase, self.summarised_at = phase, -math.inf
            self.changed.update(range(len(state.candidates)))
            self._write_headline(alive)
        ranked = sorted(state.candidates, key=lambda candidate: candidate.rank)
        ranks = {candidate.number: rank for rank, candidate in enumerate(ranked, 1)}
        self.changed.update(self._misranked(ranks))
        summary_due = time.monotonic() - self.summarised_at > _SUMMARY_SECONDS or not alive

        for number in sorted(self.changed, key=lambda n: n not in state.unfinished)[:_CANDIDATES]:
            self._write_candidate(number, ranks[number], *phase)
            self.changed.remove(number)
        if summary_due and not self.changed:
            self._write_sweep(alive)
        return not self.changed

    def publish_all(self, alive: bool = False) -> None:
        while not self.publish(alive):
            pass

    def abandon(self) -> None:
        """Leave no run open, when there is no time to catch up."""
        self._write_headline(alive=False)
        for run in self.runs.stored.values():
            if run.status == "RUNNING" and not run.deleted:
                self.runs.set_status(run, "KILLED")

    def _read_ledger(self) -> None:
        with self.folder.read_ledger() as ledger:
            events = list(ledger.events(self.state.last_event.id))
        for event in events:
            self.state.apply(event)
            number, fold = event.data.get("number"), event.data.get("fold")
            if event.kind in ("started", "proposed", "promoted"):
                self.refitting = False
            if number is None:
                continue
            self.changed.add(number)
            self.start_ms.setdefault(key_of(number), _ms(event.time))
            if event.kind == "epoch":
                began = _ms(event.time - event.data["seconds"])
                self.start_ms.setdefault(key_of(number, fold), began)
                self.epoch_ms[key_of(number, fold)].append(_ms(event.time))
                self.refitting |= fold == REFIT
            elif event.kind == "failed":
                self.failures[number] = event
            elif event.kind == "won":
                self.changed.update(self.state.winners)

    @property
    def _now_ms(self) -> int:
        return _ms(self.state.last_event.time)

    def _misranked(self, ranks: dict[int, int]) -> Iterator[int]:
        for number, rank in ranks.items():
            run = self.runs.stored.get(key_of(number))
            shown = run.metrics.get("rank") if run and not run.deleted else None
            if shown and shown.value != rank and min(shown.value, rank) <= _LIVE_RANKS:
                yield number

    def _write_candidate(self, number: int, rank: int, alive: bool, searching: bool) -> None:
        """A run that someone has deleted stays so, unless it holds the winner's evidence."""
        state, key = self.state, key_of(number)
        if state.winners[-1:] == [number]:
            self.runs.restore(key)
        record = records.candidate_record(state, number, rank, alive, searching)
        if not self.runs.is_deleted(key):
            run = self.runs.ensure(key, record.name, self.start_ms[key])
            failure = self.failures.get(number)
            if failure and failure.data["traceback"]:
                if run.tags.get(_TRACEBACK) != str(failure.id):
                    self.client.log_text(run.id, failure.data["traceback"], "traceback.txt")
                record.tags[_TRACEBACK] = str(failure.id)
            self._correct_old_metrics(run, record)
            self.runs.add_datasets(run, dataset_inputs(self.about, number in state.winners))
            self.runs.write(run, record, self._now_ms, ())
        for fold in state.candidates[number].trials:
            key, record = key_of(number, fold), records.fold_record(state, number, fold, alive)
            if record.curve and not self.runs.is_deleted(key):
                run = self.runs.ensure(key, record.name, self.start_ms[key])
                self._correct_old_metrics(run, record)
                self.runs.write(run, record, self._now_ms, self.epoch_ms[key])

    def _correct_old_metrics(self, run: StoredRun, record: Record) -> None:
        """MLflow cannot remove a metric, so a score that no longer holds is followed by NaN.

        A failed candidate loses its scores. Version 0.2 also gave `val_` to folds and pruned
        candidates, and had a `cv_` for today's `val_`.
        """
        for rung in range(len(self.about.rungs)):
            if (name := records.rung_metric(self.about, rung)) in run.metrics:
                record.metrics.setdefault(name, math.nan)
        for name in [name for name in run.metrics if name.startswith("cv_")]:
            record.metrics[name] = record.metrics.get(name.replace("cv_", "val_", 1), math.nan)

    def _write_headline(self, alive: bool) -> None:
        """Say that the sweep has started or stopped, ahead of its many candidates."""
        summary, run = self.state.summary(alive), self.sweep_run
        if summary.state == "finished":  # its description is written once its winner is there
            return
        pages = descriptions.Pages(self.experiment, run.id)
        if summary.best is not None and run.tags.get(store.WINNER) == summary.best.key:
            winner_run, model = run.tags[store.WINNER_RUN], run.tags.get(store.WINNER_MODEL)
            pages = replace(pages, winner_run=winner_run, model=model)
        tags = self._description_tags(with_baseline(summary, self.folder), pages)
        record = Record(summary.name, summary.state, summary.seconds, {}, tags=tags)
        self.runs.write(run, record, self._now_ms, ())
        if self.receipts:
            receipt = Receipt.read(self.location, self.folder)
            receipt.page = links.run_page(self.experiment, run.id)
            receipt.write(self.location, self.folder)

    def _description_tags(self, summary: Summary, pages: descriptions.Pages) -> dict[str, str]:
        tags = self.runs.refresh_tags(self.sweep_run)
        earlier = descriptions.written_by_0_2(tags.get(DESCRIPTION, ""), summary)
        return description_tags(descriptions.sweep_description(summary, pages), tags, earlier)

    def _write_sweep(self, alive: bool) -> None:
        run, event = self.sweep_run, self.state.last_event.id
        summary = with_baseline(self.state.summary(alive), self.folder)
        record, pages = records.sweep_record(summary), descriptions.Pages(self.experiment, run.id)
        receipt = Receipt(event=event, page=links.run_page(self.experiment, run.id))
        if (best := summary.best) is not None:
            key, folder = best.key, self.folder.winner(best.key)
            winner_run = self.runs.stored[key_of(best.number)].id
            if model := publish_winner(self.runs, summary, folder, self._with_images, self._now_ms):
                record.tags |= {store.WINNER: key, store.WINNER_RUN: winner_run}
                record.tags[store.WINNER_MODEL] = model.model_id
                pages = replace(pages, winner_run=winner_run, model=model.model_id)
                best.model_uri = model.model_uri
                receipt.winner, receipt.revision = best.number, best.revision
                receipt.model_uri = self._model_uri(model)
            elif run.tags.get(store.WINNER) == key:  # only version 0.2's copy of it is left
                best.model_uri = f"runs:/{winner_run}/model"
            record.tags |= self._send_repeats(best, winner_run)

        files = {
            "summary.json": summary.model_dump_json(indent=1).encode(),
            "study.yaml": dump_yaml(summary.study.document()).encode(),
        }
        due = not alive or time.monotonic() - self.drawn_at > _FIGURE_SECONDS
        if due and run.tags.get(_DRAWN) != str(event):
            files |= self._draw(summary, has_model=pages.model is not None)
            record.tags[_DRAWN] = str(event)
        self._upload(files)

        record.tags |= self._description_tags(summary, pages)
        record.tags[store.PUBLISHED] = str(event)
        self._correct_old_metrics(run, record)
        self.runs.add_datasets(run, dataset_inputs(self.about, tested=True))
        self.runs.write(run, record, self._now_ms, ())
        if self.receipts:
            receipt.write(self.location, self.folder)
        self.summarised_at = time.monotonic()

    def _send_repeats(self, best: Best, winner_run: str) -> dict[str, str]:
        """Returns the tag that says which are there."""
        seeds = best.tested_seeds
        if not seeds or self.sweep_run.tags.get(_REPEATS) == (sent := f"{best.key}: {seeds}"):
            return {}
        for seed in seeds:
            file = self.folder.repeats(best.key) / f"{seed}.npy"
            self.client.log_artifact(winner_run, str(file), "evidence/repeats")
        return {_REPEATS: sent}

    @property
    def _with_images(self) -> bool:
        """Whether pictures of the sweep's images may go to this store."""
        data = self.about.study.data
        return not self.location.remote or data.path is None or data.share_pictures

    def _draw(self, summary: Summary, has_model: bool) -> dict[str, bytes]:
        from orchestrator.tracking import figures  # slow to import

        files: dict[str, bytes] = {}
        self.drawn_at = time.monotonic()
        folder = self.folder.winner(summary.best.key) if summary.best else None
        try:
            files |= figures.search_files(summary)
            if has_model and folder is not None and folder.exists():
                files |= figures.winner_files(summary, folder, self._with_images)
        except Exception as error:  # the records matter more than their pictures
            logging.getLogger(__name__).warning(
                "MLflow lacks figures of %s: %r", summary.name, error
            )
        return files

    def _upload(self, files: dict[str, bytes]) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            for name, content in files.items():
                Path(scratch, name).parent.mkdir(exist_ok=True)
                Path(scratch, name).write_bytes(content)
            self.client.log_artifacts(self.sweep_run.id, scratch)

    def _model_uri(self, model: LoggedModel) -> str:
        """In the workspace's own store a path, which loads without naming the store."""
        folder = store.local_folder(self.location, model.artifact_location)
        if not self.location.embedded or folder is None:
            return model.model_uri
        return folder.relative_to(self.location.workspace.root).as_posix()


def _ms(seconds: float) -> int:
    return int(1000 * seconds)
