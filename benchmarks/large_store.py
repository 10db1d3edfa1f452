"""How long a report takes to read an MLflow store of 5,000 runs.

    sweep run quickstart
    python -m benchmarks.large_store

It copies the workspace and repeats its runs under new names with SQL, as logging so many would take
minutes. The copies have their own parameters, metrics and tags, and share the originals' files.
"""

import shutil
import sqlite3
import tempfile
import time
from contextlib import closing
from pathlib import Path

import click

from orchestrator.state.workspace import Workspace
from orchestrator.tracking import store
from orchestrator.tracking.location import Location
from orchestrator.tracking.reader import find_sweeps

_TABLES = ("runs", "tags", "params", "metrics", "latest_metrics")
_RENAMED_TAGS = (store.NAME, store.SWEEP_ID)
_LINKING_TAGS = (store.WINNER_RUN, "mlflow.parentRunId")


def multiply(file: Path, runs: int) -> int:
    """Returns how many runs the store then has."""
    with closing(sqlite3.connect(file)) as database, database:
        (originals,) = database.execute("SELECT count(*) FROM runs").fetchone()
        copies = range(1, -(-runs // originals))
        for table in _TABLES:
            cursor = database.execute(f"SELECT * FROM {table}")
            columns = [column for column, *_ in cursor.description]
            rows = [dict(zip(columns, row, strict=True)) for row in cursor]
            insert = f"INSERT INTO {table} VALUES ({', '.join(f':{each}' for each in columns)})"
            database.executemany(insert, (_copy(row, n) for n in copies for row in rows))
        return database.execute("SELECT count(*) FROM runs").fetchone()[0]


def _copy(row: dict, number: int) -> dict:
    copy = row | {"run_uuid": f"{number:06x}{row['run_uuid'][6:]}"}
    if row.get("key") in _LINKING_TAGS:
        copy["value"] = f"{number:06x}{row['value'][6:]}"
    if row.get("key") in _RENAMED_TAGS:
        copy["value"] = f"{row['value']}-{number}"
    return copy


def read_all(location: Location) -> tuple[int, int]:
    """All that a report reads. Returns the numbers of sweeps and of candidates."""
    sweeps = find_sweeps(location)
    for sweep in sweeps:
        if sweep.has_winner:
            _ = sweep.evidence, sweep.pictures, sweep.curves, sweep.winning_study
    return len(sweeps), sum(len(sweep.summary.candidates) for sweep in sweeps)


@click.command(help=__doc__)
@click.option("--runs", default=5000, show_default=True)
def main(runs: int) -> None:
    source = Location(Workspace.default(), None)
    if not source.database.exists():
        raise click.UsageError("there is no sweep to copy; run `sweep run quickstart` first")
    with tempfile.TemporaryDirectory() as scratch:
        root = shutil.copytree(source.workspace.root, Path(scratch, "sweeps"))
        location = Location(Workspace(root), None)
        total = multiply(location.database, runs)
        wall, cpu = time.perf_counter(), time.process_time()
        sweeps, candidates = read_all(location)
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    click.echo(f"{total:,} runs, {sweeps:,} sweeps, {candidates:,} candidates")
    click.echo(f"read in {wall:.1f} s ({cpu:.1f} s of CPU)")


if __name__ == "__main__":
    main()
