"""The append-only record of one sweep, which is the truth about it."""

import json
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator.state.sqlite import WAIT_SECONDS, open_for_reading
from trainables.errors import InputError

FORMAT = 1


class Event(NamedTuple):
    id: int
    time: float
    kind: str
    data: dict[str, Any]


class Ledger:
    """Only the process that runs the sweep appends. Readers never block it."""

    def __init__(self, file: Path, read_only: bool = False) -> None:
        if read_only:
            self._database = open_for_reading(file)
        else:
            self._database = sqlite3.connect(file, WAIT_SECONDS, isolation_level=None)
        (version,) = self._database.execute("PRAGMA user_version").fetchone()
        if version > FORMAT:
            raise InputError(f"{file} was written by a newer version of sweep. Upgrade to open it.")

    @classmethod
    def create(cls, file: Path, header: dict[str, Any]) -> None:
        ledger = cls(file)
        ledger._database.executescript(
            f"PRAGMA user_version = {FORMAT}; PRAGMA journal_mode = WAL;"
            "CREATE TABLE events (id INTEGER PRIMARY KEY, time REAL, kind TEXT, data TEXT);"
        )
        ledger.append("created", header)
        ledger.close()

    def append(self, kind: str, data: dict[str, Any]) -> Event:
        now = time.time()
        # Flushing is slow, so only `won` is flushed: the former winner's files are deleted next.
        self._database.execute(f"PRAGMA synchronous = {'FULL' if kind == 'won' else 'NORMAL'}")
        cursor = self._database.execute(
            "INSERT INTO events (time, kind, data) VALUES (?, ?, ?)", (now, kind, json.dumps(data))
        )
        return Event(cursor.lastrowid or 0, now, kind, data)

    def events(self, after: int = 0, limit: int = -1) -> Iterator[Event]:
        query = "SELECT id, time, kind, data FROM events WHERE id > ? ORDER BY id LIMIT ?"
        for number, at, kind, data in self._database.execute(query, (after, limit)):
            yield Event(number, at, kind, json.loads(data))

    def close(self) -> None:
        self._database.close()
