"""One sweep's runs in an MLflow store. Writing a record sends only what the store lacks.

People edit runs in the UI, so a name or a note that someone has typed is never overwritten.
"""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass

from mlflow import MlflowClient
from mlflow.entities import DatasetInput, Metric, Param, Run, RunTag

from orchestrator.state.summary import About
from orchestrator.tracking import store
from orchestrator.tracking.descriptions import with_notes
from orchestrator.tracking.records import CURVE, SWEEP, Record, parent_of

DESCRIPTION = "mlflow.note.content"
WRITTEN_DESCRIPTION = "sweep.description"  # its paragraphs that are ours, as JSON
_NAME = "mlflow.runName"
_WRITTEN_NAME = "sweep.run_name"
_LAST_OF_EPOCH = f"{CURVE}seconds"  # sent last, so its step says how much of a curve has arrived


@dataclass
class StoredRun:
    """What the store has of a run."""

    id: str
    deleted: bool
    status: str
    start_ms: int
    end_ms: int | None
    tags: dict[str, str]
    params: set[str]
    metrics: dict[str, Metric]  # the latest of each
    datasets: set[str]  # their digests
    models: set[str]  # the ids of its logged models

    @classmethod
    def of(cls, run: Run) -> "StoredRun":
        info, inputs = run.info, run.inputs.dataset_inputs if run.inputs else []
        return cls(
            id=info.run_id,
            deleted=info.lifecycle_stage != "active",
            status=info.status,
            start_ms=info.start_time,
            end_ms=info.end_time,
            tags=dict(run.data.tags),
            params=set(run.data.params),
            metrics={each.key: Metric.from_proto(each) for each in run.data.to_proto().metrics},
            datasets={each.dataset.digest for each in inputs},
            models={each.model_id for each in (run.outputs.model_outputs if run.outputs else [])},
        )


class SweepRuns:
    def __init__(self, client: MlflowClient, experiment: str, about: About) -> None:
        self.client, self.experiment, self.about = client, experiment, about
        found = store.search(client, [experiment], {store.SWEEP_ID: about.id}, deleted_too=True)
        # If a deleted run has been published anew, the active one counts.
        runs = sorted(map(StoredRun.of, found), key=lambda run: not run.deleted)
        self.stored = {run.tags[store.KEY]: run for run in runs}

    def is_deleted(self, key: str) -> bool:
        """Whether someone has deleted it, or the candidate of a fold that has no run yet."""
        if key in self.stored:
            return self.stored[key].deleted
        return key != SWEEP and self.is_deleted(parent_of(key))

    def restore(self, key: str) -> None:
        if key in self.stored and (run := self.stored[key]).deleted:
            self.client.restore_run(run.id)
            run.deleted = False

    def ensure(self, key: str, name: str, start_ms: int) -> StoredRun:
        if key not in self.stored:
            kind = SWEEP if key == SWEEP else "fold" if "/" in key else "candidate"
            tags = {store.SWEEP_ID: self.about.id, store.KEY: key, store.KIND: kind}
            tags |= {"mlflow.user": self.about.owner, "mlflow.source.name": "sweep run"}
            tags[_WRITTEN_NAME] = name
            if key != SWEEP:
                tags["mlflow.parentRunId"] = self.stored[parent_of(key)].id
            run = self.client.create_run(self.experiment, start_ms, tags, name)
            self.stored[key] = StoredRun.of(run)
        return self.stored[key]

    def write(self, run: StoredRun, record: Record, now_ms: int, epoch_ms: Sequence[int]) -> None:
        """`epoch_ms` says when each epoch of the record's curve ended."""
        tags = record.tags | {store.STATE: record.state} | self._renaming(run, record)
        tags = {key: value for key, value in tags.items() if run.tags.get(key) != value}
        params = {key: value for key, value in record.params.items() if key not in run.params}
        metrics = [*_new_points(run, record, epoch_ms), *_changed_metrics(run, record, now_ms)]
        if tags or params or metrics:
            self.client.log_batch(  # which splits what is too much for one call
                run.id,
                metrics,
                [Param(*pair) for pair in params.items()],
                [RunTag(*pair) for pair in tags.items()],
            )
            run.tags |= tags
            run.params |= params.keys()
            run.metrics |= {each.key: each for each in metrics}
        self.set_status(run, record.status, run.start_ms + round(1000 * record.seconds))

    def set_status(self, run: StoredRun, status: str, end_ms: int | None = None) -> None:
        if status == "RUNNING":
            if run.status != status:
                self.client.update_run(run.id, status)
        elif (status, end_ms) != (run.status, run.end_ms):
            self.client.set_terminated(run.id, status, end_ms)
            run.end_ms = end_ms
        run.status = status

    def add_datasets(self, run: StoredRun, inputs: list[DatasetInput]) -> None:
        if missing := [each for each in inputs if each.dataset.digest not in run.datasets]:
            self.client.log_inputs(run.id, missing)
            run.datasets |= {each.dataset.digest for each in missing}

    def refresh_tags(self, run: StoredRun) -> dict[str, str]:
        """As they are now, with whatever someone has just edited."""
        run.tags = dict(self.client.get_run(run.id).data.tags)
        return run.tags

    def _renaming(self, run: StoredRun, record: Record) -> dict[str, str]:
        if run.tags.get(_WRITTEN_NAME) == (name := record.name):
            return {}
        tags = self.refresh_tags(run)
        ours = tags.get(_NAME) == tags.get(_WRITTEN_NAME, record.name_in_0_2)
        return {_WRITTEN_NAME: name, _NAME: name} if ours else {_WRITTEN_NAME: name}


def description_tags(
    paragraphs: list[str], tags: dict[str, str], unlisted: Sequence[str] = ()
) -> dict[str, str]:
    """The tags that give a run or model with these `tags` a new description, if it needs one.

    `unlisted` are our earlier paragraphs, for a description that has no list of them.
    """
    written = json.loads(tags[WRITTEN_DESCRIPTION]) if WRITTEN_DESCRIPTION in tags else unlisted
    if written == paragraphs:
        return {}
    description, fitting = with_notes(paragraphs, tags.get(DESCRIPTION, ""), list(written))
    return {DESCRIPTION: description, WRITTEN_DESCRIPTION: json.dumps(fitting, ensure_ascii=False)}


def _new_points(run: StoredRun, record: Record, epoch_ms: Sequence[int]) -> list[Metric]:
    sent = run.metrics[_LAST_OF_EPOCH].step if _LAST_OF_EPOCH in run.metrics else 0
    return [
        Metric(CURVE + name, value, at, epoch.number)
        for epoch, at in zip(record.curve[sent:], epoch_ms[sent:], strict=True)
        for name, value in (epoch.metrics | {"seconds": epoch.seconds}).items()
    ]


def _changed_metrics(run: StoredRun, record: Record, now_ms: int) -> list[Metric]:
    """The UI shows the value with the highest step, and of those the latest.

    So a metric stays at step 0, which also makes its chart a bar and not a line.
    """
    changed = []
    for name, value in record.metrics.items():
        if (known := run.metrics.get(name)) is None:
            changed.append(Metric(name, value, now_ms, 0))
        elif known.value != value and not (math.isnan(known.value) and math.isnan(value)):
            changed.append(Metric(name, value, max(now_ms, known.timestamp + 1), known.step))
    return changed
