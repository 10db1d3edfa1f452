"""`sweep init` and `sweep run` beside two rivals, on the same train and test images.

    python -m benchmarks.photos FOLDER --autogluon DIR [--sets ...] [--methods ...] [--time SECONDS]
    python -m benchmarks.photos --table

`python -m benchmarks.photos.sets` fills FOLDER, and automm.py says how to fill DIR. The script's
time on a set is the limit of AutoGluon and of `sweep`; `sweep-half` gets half of it. Each run is
added to the file of runs as it ends, and the table shows the last of each set, method and seed.

Nothing is cached but weights. Download them first, or the download is timed too: run the script
once, and `sweep run STUDY --dry-run` on a study that `sweep init` wrote for one of the sets.
"""

import argparse
import sys
from pathlib import Path

from benchmarks.common import hardware
from benchmarks.photos import methods, records
from benchmarks.photos.sources import SETS
from benchmarks.photos.table import METHODS, tables


def limit_of(method: str, about: dict, arguments: argparse.Namespace) -> float | None:
    if method == "script":
        return None
    wanted = (about | {"method": "script"}).items()
    scripts = [run for run in records.current(arguments.runs) if wanted <= run.items()]
    seconds = arguments.time or (scripts and scripts[0].get("seconds"))
    if not seconds:
        sys.exit(f"Run the script on {about['set']} with this seed and hardware, or give --time.")
    return seconds / 2 if method == "sweep-half" else seconds


def run_method(
    method: str, task: methods.Task, limit: float | None, autogluon: Path | None
) -> methods.Outcome:
    if method == "script":
        return methods.script(task)
    if method == "autogluon":
        return methods.autogluon(task, limit, autogluon.resolve())
    return methods.sweep(task, limit)


def run_set(name: str, arguments: argparse.Namespace) -> None:
    task = methods.Task(arguments.folder.resolve() / name, SETS[name].metric, arguments.seed)
    about = {"set": name, "metric": task.metric, "seed": task.seed, "hardware": hardware()}
    about |= records.describe_images(task.folder)
    for method in sorted(arguments.methods, key=METHODS.index):  # the script first, for its time
        limit = limit_of(method, about, arguments)
        try:
            outcome = run_method(method, task, limit, arguments.autogluon)
        except SystemExit as failure:  # it is recorded, and the other methods still run
            print(f"{name}, {method}: {failure}", file=sys.stderr)
            result = {"failed": True}
        else:
            print(f"{name}, {method}: {outcome.seconds:.0f} s", flush=True)
            result = records.describe_outcome(outcome, task.folder)
        records.append(arguments.runs, about | {"method": method, "limit": limit} | result)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--time", type=float, metavar="SECONDS", help="instead of the script's")
    parser.add_argument("--seed", type=int, default=0, help="of the methods, not of the split")
    parser.add_argument("--autogluon", type=Path, metavar="DIR", help="where it is installed")
    runs = methods.REPOSITORY / "benchmarks/runs/photos.jsonl"
    parser.add_argument("--runs", type=Path, default=runs, help="the file of runs")
    parser.add_argument("--table", action="store_true", help="print the runs, and run nothing")
    arguments = parser.parse_args()
    if arguments.table:
        return arguments
    if arguments.folder is None:
        parser.error("give FOLDER or --table")
    if missing := [name for name in arguments.sets if not (arguments.folder / name).is_dir()]:
        parser.error(f"{arguments.folder} lacks {', '.join(missing)}")
    if "autogluon" in arguments.methods and arguments.autogluon is None:
        parser.error("give --autogluon DIR, or leave AutoGluon out of --methods")
    return arguments


if __name__ == "__main__":
    arguments = parse_arguments()
    if arguments.table:
        print(tables(records.current(arguments.runs)))
    else:
        for name in arguments.sets:
            run_set(name, arguments)
