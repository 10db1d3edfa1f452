"""Opening an MLflow store, and the tags by which sweeps are found in it."""

import atexit
import functools
import logging
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from mlflow import MlflowClient
from mlflow.entities import Run, ViewType
from mlflow.exceptions import MlflowException
from sqlalchemy import Connection, Engine, event
from sqlalchemy.exc import SQLAlchemyError

from orchestrator.tracking import own_store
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

# It logs a traceback for each database error that it raises, which `explained` puts in one line.
logging.getLogger("mlflow.store.db.utils").setLevel(logging.CRITICAL)


class UnreachableError(SweepError):
    """The store did not answer, and may do so later."""


@contextmanager
def explained(location: Location) -> Iterator[None]:
    try:
        yield
    except (MlflowException, SQLAlchemyError, sqlite3.Error, OSError) as error:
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
        own_store.prepare(location)
    return _client(location.uri)


def connect_for_reading(location: Location) -> MlflowClient:
    return _client(uri_for_reading(location))


def uri_for_reading(location: Location) -> str:
    """MLflow cannot open SQLite on a read-only or full disk, so there it gets a temporary copy."""
    if not location.embedded:
        return location.uri
    if location.writable:
        with suppress(OSError, sqlite3.OperationalError):
            own_store.prepare(location)
            return location.uri
    return sqlite_uri(own_store.readable_copy(location))


def _client(uri: str) -> MlflowClient:
    """SQLite is closed at exit, which leaves the whole store in the one file that users copy."""

    def remember(connection: Connection) -> None:
        if connection.dialect.name == "sqlite":
            _close_at_exit(connection.engine)

    # The client has no `close`, but it connects as it is made, and SQLAlchemy reports that.
    event.listen(Engine, "engine_connect", remember)
    try:
        return MlflowClient(uri)
    finally:
        event.remove(Engine, "engine_connect", remember)


@functools.cache
def _close_at_exit(engine: Engine) -> None:
    atexit.register(engine.dispose)


def local_artifacts(location: Location, run: Run) -> Path | None:
    """The run's artifact folder, if it lies in the workspace."""
    uri = urlsplit(run.info.artifact_uri)
    folder = Path(url2pathname(uri.path))
    return folder if uri.scheme == "file" and folder.is_relative_to(location.artifacts) else None


def search(
    client: MlflowClient, experiments: list[str], tags: dict[str, str], deleted_too: bool = False
) -> Iterator[Run]:
    """Every page of it, newest first. The tags' values are ours, never a user's text."""
    clause, token = " AND ".join(f"tags.`{key}` = '{value}'" for key, value in tags.items()), None
    view = ViewType.ALL if deleted_too else ViewType.ACTIVE_ONLY
    while experiments:
        page = client.search_runs(experiments, clause, view, _PAGE, page_token=token)
        yield from page
        if not (token := page.token):
            return
