"""Reading a SQLite database in write-ahead mode, also where nothing can be written."""

import os
import sqlite3
from contextlib import suppress
from pathlib import Path

WAIT_SECONDS = 30  # for another process's lock


def is_writable(file: Path) -> bool:
    """SQLite also needs the folder, where it keeps its log and the log's index."""
    return os.access(file, os.W_OK) and os.access(file.parent, os.W_OK)


def open_for_reading(file: Path) -> sqlite3.Connection:
    """Sees every commit, including those that a killed process left in the log."""
    log = file.with_name(f"{file.name}-wal")
    with suppress(sqlite3.OperationalError):  # the index cannot be made, as on a full disk
        if is_writable(file):  # then closing tidies the log away, which a read-only one cannot
            return _open(file, "mode=rw")
        if log.exists():  # a writer may be at work, so share its index and locks
            return _open(file, "mode=ro&readonly_shm=1")
    # A writer would have made the index, so there is none, and no need for locks.
    if log.exists() and log.stat().st_size:
        return _open(file, "mode=ro&vfs=unix-none", index_in_memory=True)
    return _open(file, "immutable=1")


def _open(file: Path, options: str, index_in_memory: bool = False) -> sqlite3.Connection:
    uri = f"{file.absolute().as_uri()}?{options}"
    database = sqlite3.connect(uri, WAIT_SECONDS, isolation_level=None, uri=True)
    try:
        if index_in_memory:
            database.execute("PRAGMA locking_mode = EXCLUSIVE")
        database.execute("PRAGMA user_version").fetchone()  # the first read opens the files
    except sqlite3.Error:
        database.close()
        raise
    return database
