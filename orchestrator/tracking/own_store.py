"""The SQLite store in a workspace: creating it, following a move, and copying it to read it.

This is the only code that uses more of MLflow than its client.
"""

import sqlite3
from contextlib import closing
from pathlib import Path

from filelock import FileLock

from orchestrator.state.sqlite import WAIT_SECONDS, open_for_reading
from orchestrator.tracking.location import Location, sqlite_uri
from orchestrator.tracking.scratch import scratch_folder
from trainables.atomic import remove, staged

_ARTIFACT_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
)


def prepare(location: Location) -> None:
    """Make the store ready to be written to."""
    with FileLock(location.workspace.root / "locks" / "mlflow.lock"):
        if not location.database.exists():
            _create(location)
        _relocate(location.database, location.artifacts)


def readable_copy(location: Location) -> Path:
    """A temporary copy of the database, whose runs point at the workspace's artifacts."""
    copy = scratch_folder() / location.database.name
    with (
        closing(open_for_reading(location.database)) as source,
        closing(sqlite3.connect(copy)) as target,
    ):
        source.backup(target)
    _relocate(copy, location.artifacts)
    return copy


def checkpoint(location: Location) -> None:
    """Empty the write-ahead log into the database, so that the log need not grow."""
    with closing(sqlite3.connect(location.database, WAIT_SECONDS)) as database:
        database.execute("PRAGMA wal_checkpoint(RESTART)")


def _create(location: Location) -> None:
    """Atomically, because a store whose set-up was interrupted never opens."""
    # The client cannot set the default experiment's artifact folder, which `_relocate` reads.
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    for leftover in location.workspace.root.glob(f".{location.database.name}.*.partial*"):
        remove(leftover)
    with staged(location.database) as partial:
        SqlAlchemyStore(sqlite_uri(partial), location.artifacts.as_uri()).engine.dispose()
        with closing(sqlite3.connect(partial)) as database:
            database.execute("PRAGMA journal_mode = WAL")  # so readers and the writer never wait


def _relocate(file: Path, artifacts: Path) -> None:
    """If the workspace has moved, rewrite the absolute paths that MLflow stores.

    MLflow has no call for this: `mlflow db move-resources` repoints experiments, but not their
    runs. Left as they are, a copy's runs would read, write and delete the original's files.
    """
    with closing(sqlite3.connect(file, WAIT_SECONDS)) as database, database:
        query = "SELECT artifact_location FROM experiments WHERE experiment_id = 0"
        before = database.execute(query).fetchone()[0].removesuffix("0")
        if before == (now := f"{artifacts.as_uri()}/"):
            return
        for table, column in _ARTIFACT_COLUMNS:
            database.execute(
                f"UPDATE {table} SET {column} = :now || substr({column}, length(:before) + 1) "
                f"WHERE substr({column}, 1, length(:before)) = :before",
                {"before": before, "now": now},
            )
