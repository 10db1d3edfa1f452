"""Running each method as its own process, from the image files to the test predictions."""

import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.common import SWEEP, scratch, timed
from benchmarks.photos import layout
from orchestrator.state.workspace import Workspace
from orchestrator.tracking.location import Location
from orchestrator.tracking.stored import LocalSweep
from trainables.cache.location import configured_root

REPOSITORY = Path(__file__).parents[2]


@dataclass(frozen=True)
class Task:
    folder: Path
    metric: str
    seed: int


@dataclass(frozen=True)
class Outcome:
    seconds: float  # from command to result
    predicted: list[str | None]  # for each test image; None if it was left out
    details: dict = field(default_factory=dict)


def rival(module: str, task: Task, *more: object, **options) -> Outcome:
    command = [sys.executable, "-m", f"benchmarks.photos.{module}"]
    arguments = task.folder, task.metric, task.seed, *more
    seconds, printed = timed([*command, *arguments], cwd=REPOSITORY, **options)
    return Outcome(seconds, json.loads(printed.splitlines()[-1]))


def script(task: Task) -> Outcome:
    return rival("script", task)


def autogluon(task: Task, limit: float, installed: Path) -> Outcome:
    """Its limit covers training only, so imports and predictions come on top."""
    return rival("automm", task, limit, env=os.environ | {"PYTHONPATH": str(installed)})


def sweep(task: Task, limit: float) -> Outcome:
    """`sweep init` and then `sweep run`, which gets what is left of the limit."""
    with scratch() as folder:
        weights = folder / "cache/weights"
        copy_weights(weights)
        had = set(weights.iterdir())
        # This checkout's `sweep` runs, whichever is installed, as this checkout reads the result.
        variables = {"SWEEP_CACHE": str(weights.parent), "PYTHONPATH": str(REPOSITORY)}
        options = {"cwd": folder, "env": os.environ | variables}
        started = time.perf_counter()
        init_seconds, _ = timed([*SWEEP, "init", task.folder, "--name", "study"], **options)
        left = max(limit - init_seconds, 1)
        command = [*SWEEP, "run", "study.yaml", "--json", "--time", f"{left:.1f}s"]
        command += ["--set", f"search.metric={task.metric}", "--set", f"search.seed={task.seed}"]
        # Not `timed`: the command fails if one variant does, though another may have a winner.
        done = subprocess.run(command, capture_output=True, text=True, **options)
        seconds = time.perf_counter() - started
        result = json.loads(done.stdout or "{}")
        if done.returncode:
            print(done.stderr[-3000:], file=sys.stderr)
        if not (recommended := result.get("recommended")):
            sys.exit("`sweep run` recommended no sweep.")
        if set(weights.glob("[!.]*")) - had:
            print("The time includes fetching weights that your cache lacks.", file=sys.stderr)
        details = {
            "init_seconds": round(init_seconds, 1),
            "recommended": recommended,
            "sweeps": [brief(each, task.metric) for each in result["sweeps"]],
        }
        return Outcome(seconds, winner_predictions(recommended, task), details)


def copy_weights(target: Path) -> None:
    """From the user's own cache: as hard links, unless that lies on another file system."""
    own = configured_root() / "weights"
    own.mkdir(parents=True, exist_ok=True)
    target.parent.mkdir()
    linkable = own.stat().st_dev == target.parent.stat().st_dev
    shutil.copytree(own, target, copy_function=os.link if linkable else shutil.copy2)


def brief(summary: dict, metric: str) -> dict:
    """What is recorded of one sweep in the output of `sweep run --json`."""
    facts = {key: summary.get(key) for key in ("name", "state", "metric")}
    facts["candidates"] = len(summary["candidates"])
    if best := summary["best"]:
        scores = {"validation": best["mean"], "test": best["test"][metric]}
        facts |= scores | {"test_images": best["test_images"], "params": best["params"]}
    return facts


def winner_predictions(name: str, task: Task) -> list[str | None]:
    workspace = Workspace.default()
    evidence = LocalSweep(Location.of(workspace), workspace.folder(name)).evidence
    classes = evidence.classes[evidence.test_probabilities.argmax(1)].tolist()
    files = [task.folder / each for each in evidence.ids[evidence.test_rows]]
    by_file = dict(zip(files, classes, strict=True))
    return [by_file.get(file) for file in layout.images(task.folder, "test")]
