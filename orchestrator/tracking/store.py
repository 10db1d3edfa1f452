"""Opening an MLflow store, and the tags by which sweeps are found in it."""

import atexit
import functools
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Run
from mlflow.exceptions import MlflowException
from sqlalchemy import Engine
from sqlalchemy.exc import SQLAlchemyError

from orchestrator.tracking.location import Location, sqlite_uri
from trainables.errors import InputError, SweepError

KIND = "sweep.kind"  # sweep, candidate or fold
SWEEP_ID = "sweep.id"
KEY = "sweep.key"  # a run's place within its sweep: "sweep", "7" or "7/0"
NAME = "sweep.name"
OWNER = "sweep.owner"
STATE = "sweep.state"
PUBLISHED = "sweep.published_event"
WINNER = "sweep.winner"  # the KEY of the candidate whose run holds model/ and evidence/
WINNER_RUN = "sweep.winner_run"

_PAGE = 1000
_ARTIFACT_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
)


class UnreachableError(SweepError):
    """The store did not answer, and may do so later."""


@contextmanager
def explained(location: Location) -> Iterator[None]:
    try:
        yield
    except (MlflowException, SQLAlchemyError, OSError) as error:
        cause = location.redact(" ".join(str(error).split()))[:300]
        status = error.get_http_status_code() if isinstance(error, MlflowException) else None
        if status in (401, 403):
            raise InputError(
                f"the MLflow server at {location} refused the credentials ({status}). Set "
                "MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN."
            ) from None
        raise UnreachableError(f"MLflow at {location} cannot be used: {cause}") from None


def connect(location: Location) -> MlflowClient:
    if location.embedded:
        location.workspace.root.mkdir(parents=True, exist_ok=True)
        with FileLock(location.workspace.root / "locks" / "mlflow.lock"):
            if not location.database.exists():
                _create(location)
            _relocate(location)
    client = MlflowClient(location.uri)
    if not location.remote:  # closing folds SQLite's log into the one file that users may copy
        _close_at_exit(client._tracking_client.store.engine)
    return client


@functools.cache
def _close_at_exit(engine: Engine) -> None:
    atexit.register(engine.dispose)


def _create(location: Location) -> None:
    """Under another name, because a store whose set-up was cut short never opens."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    partial = location.database.with_suffix(".partial")
    for leftover in partial.parent.glob(f"{partial.name}*"):
        leftover.unlink()
    SqlAlchemyStore(sqlite_uri(partial), location.artifacts.as_uri()).engine.dispose()
    with closing(sqlite3.connect(partial)) as database:
        database.execute("PRAGMA journal_mode = WAL")  # so that readers and the writer never wait
    partial.rename(location.database)


def _relocate(location: Location) -> None:
    """MLflow stores absolute paths, so rewrite them if the workspace has moved."""
    with closing(sqlite3.connect(location.database, timeout=30)) as database, database:
        query = "SELECT artifact_location FROM experiments WHERE experiment_id = 0"
        before = database.execute(query).fetchone()[0].removesuffix("0")
        now = f"{location.artifacts.as_uri()}/"
        for table, column in _ARTIFACT_COLUMNS if before != now else ():
            database.execute(
                f"UPDATE {table} SET {column} = :now || substr({column}, length(:before) + 1) "
                f"WHERE substr({column}, 1, length(:before)) = :before",
                {"before": before, "now": now},
            )


def search(client: MlflowClient, experiments: list[str], tags: dict[str, str]) -> Iterator[Run]:
    """Every page of it, newest first. The tags' values are ours, never a user's text."""
    clause, token = " AND ".join(f"tags.`{key}` = '{value}'" for key, value in tags.items()), None
    while experiments:
        page = client.search_runs(experiments, clause, max_results=_PAGE, page_token=token)
        yield from page
        if not (token := page.token):
            return
