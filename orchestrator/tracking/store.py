"""Opening an MLflow store, and the tags by which sweeps are found in it."""

import atexit
import logging
import os
import re
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit
from urllib.request import url2pathname

from mlflow import MlflowClient
from mlflow.entities import LoggedModel, Run, ViewType
from mlflow.exceptions import MlflowException
from mlflow.store.entities import PagedList
from sqlalchemy import Connection, Engine, NullPool, create_engine, event, make_url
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
WINNER = "sweep.winner"  # "7", or "7.1" for a later model of that candidate
WINNER_RUN = "sweep.winner_run"
WINNER_MODEL = "sweep.winner_model"  # version 0.2 has none, but model/ on the winner's run

_PAGE = 1000
_MOST_EXPERIMENTS = 100  # in one search, which is Databricks' limit
# In MLflow's errors, which have no class for this: what may pass, and what only looks as if it may.
_OUTAGE = re.compile(
    r"failed with (timeout )?exception|failed with error code (429|5\d\d)|OperationalError"
    "|INTERNAL_ERROR|TEMPORARILY_UNAVAILABLE|REQUEST_LIMIT_EXCEEDED"
)
_REFUSAL = re.compile(
    "CERTIFICATE_VERIFY_FAILED|WRONG_VERSION_NUMBER|authentication failed|Access denied"
    "|does not exist|unable to open database|readonly database"
)
_Item = TypeVar("_Item")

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


def check_usable(location: Location) -> None:
    """Raise InputError for a store that can never work. One that is only down may come back."""
    try:
        with explained(location):
            _knock(location.uri)
            name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or "Default"
            connect(location).get_experiment_by_name(name)
        return
    except ImportError as error:
        problem = f"MLflow at {location} needs a database driver: {error}"
    except UnreachableError as error:
        if _OUTAGE.search(str(error.__context__)) and not _REFUSAL.search(str(error.__context__)):
            return
        problem = str(error)
    raise InputError(
        f"{problem}\nSet MLFLOW_TRACKING_URI to a server (http://HOST:PORT) or a database "
        "(sqlite:///FILE), or unset it to use the workspace's own store."
    )


def _knock(uri: str) -> None:
    """MLflow would go on trying a database for 100 seconds, and take a bad URL for an outage."""
    kind = urlsplit(uri).scheme.partition("+")[0]
    if kind in ("http", "https") and not urlsplit(uri).hostname:
        raise OSError("the address names no host")
    if kind == "sqlite":
        Path(make_url(uri).database or "").parent.mkdir(parents=True, exist_ok=True)
    if kind in ("sqlite", "postgresql", "mysql", "mssql"):
        create_engine(uri, poolclass=NullPool).connect().close()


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


@cache
def _close_at_exit(engine: Engine) -> None:
    atexit.register(engine.dispose)


def local_folder(location: Location, artifact_uri: str) -> Path | None:
    """A run's or a model's artifact folder, if it lies in the workspace."""
    uri = urlsplit(artifact_uri)
    folder = Path(url2pathname(uri.path))
    return folder if uri.scheme == "file" and folder.is_relative_to(location.artifacts) else None


def having(tags: dict[str, str]) -> str:
    """A filter for MLflow's search. The tags' values are ours, never a user's text."""
    return " AND ".join(f"tags.`{key}` = '{value}'" for key, value in tags.items())


def experiments(client: MlflowClient, deleted_too: bool = False) -> list[str]:
    found = _all_pages(partial(client.search_experiments, _view(deleted_too)))
    return [each.experiment_id for each in found]


def search(
    client: MlflowClient, experiments: list[str], tags: dict[str, str], deleted_too: bool = False
) -> Iterator[Run]:
    for start in range(0, len(experiments), _MOST_EXPERIMENTS):
        some = experiments[start : start + _MOST_EXPERIMENTS]
        yield from _all_pages(
            partial(client.search_runs, some, having(tags), _view(deleted_too), _PAGE)
        )


def models(client: MlflowClient, experiments: list[str], sweep_id: str) -> list[LoggedModel]:
    """A sweep's winner, and any former ones."""
    if not experiments:
        return []
    query = partial(client.search_logged_models, experiments, having({SWEEP_ID: sweep_id}))
    return list(_all_pages(query))


def _view(deleted_too: bool) -> int:
    return ViewType.ALL if deleted_too else ViewType.ACTIVE_ONLY


def _all_pages(query: Callable[..., PagedList[_Item]]) -> Iterator[_Item]:
    yield from (page := query())
    while page.token:
        yield from (page := query(page_token=page.token))
