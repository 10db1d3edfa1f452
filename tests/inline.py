"""Slots that run in the test's own process: the real controller and loop, without Ray's start."""

import itertools
import sqlite3
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from orchestrator.execution.cluster import Cluster
from orchestrator.execution.contract import Slot
from orchestrator.execution.slots import Layout, Node
from orchestrator.state.workspace import Workspace
from orchestrator.tracking.location import Location
from orchestrator.tracking.store import connect
from orchestrator.tracking.sync import sync
from trainables import cache
from trainables.jobs import Failure, Recorder


@contextmanager
def open_cluster(request, demand, note):
    yield Cluster(Layout(1, 0, 1), Node(1), Path())


def run_slots(controller, cluster, callbacks, logs, jobs=None, slots=1):
    """`jobs` collects what was handed out. Slots finish in the order in which they began."""
    from trainables.run_job import run_job

    ids, running = map(str, itertools.count()), {}
    while controller.tick(slots):
        while len(running) < slots and (
            given := controller.assign(Slot(id := next(ids), "here", slots))
        ):
            running[id] = given.job
            if jobs is not None:
                jobs.append(given.job)
        for id in list(running)[:1]:
            job, link = running.pop(id), Recorder()
            wanted = controller.report(id, [], 0)
            result = run_job(job, link, 1) if wanted else Failure("cancelled", "")
            controller.report(id, [*link.messages, result], 0)


class NoBackgroundSync:
    """Publishes nothing; a test that needs MLflow calls `publish`."""

    def __init__(self, workspace, note, urgent):
        pass

    def __enter__(self):
        return self

    def __exit__(self, *details):
        pass

    def check_access(self):
        pass

    def start(self):
        pass

    def cores(self):
        return 0

    def follow(self, folder):
        pass


def install(monkeypatch, jobs=None, slots=1):
    monkeypatch.setattr("orchestrator.run.command.open_cluster", open_cluster)
    monkeypatch.setattr("orchestrator.run.command.BackgroundSync", NoBackgroundSync)
    monkeypatch.setattr(
        "orchestrator.run.command.run_slots", partial(run_slots, jobs=jobs, slots=slots)
    )


def empty_store(workspace):
    """Making a store takes seconds, so make one and copy it."""
    template = Location(Workspace(cache.root() / "template"), None)
    if not (workspace.root / "mlflow.db").exists():
        connect(template)
        workspace.root.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(template.database)) as database:
            database.execute("VACUUM INTO ?", [str(workspace.root / "mlflow.db")])


def publish(workspace):
    empty_store(workspace)
    for folder in workspace.folders():
        sync(Location.of(workspace), folder)
