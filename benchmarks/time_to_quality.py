"""Test accuracy against wall time: the product beside ASHA on one fold, at several budgets.

    python -m benchmarks.time_to_quality RUNS.jsonl [--plot FILE.png]

Each run is added to RUNS.jsonl, and one that is already there is not repeated. All of them take
over an hour on 2 cores. `benchmarks/runs/time-to-quality.jsonl` has those behind the manual.
"""

import argparse
import json
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from benchmarks.whole_sweep import measure

SEEDS = {"cifar10": range(10, 20), "fashion-mnist": range(10, 15)}
# Each round is a task and each side's candidates. They take turns, as a machine's speed drifts.
ROUNDS = (
    ("cifar10", {"one-fold": 100, "sweep": 30}),
    ("fashion-mnist", {"one-fold": 100, "sweep": 30}),
)
NAMES = {"one-fold": "ASHA on one fold", "sweep": "sweep"}


def read(file: Path) -> list[dict]:
    return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []


def add_missing_runs(file: Path) -> None:
    for task, budgets in ROUNDS:
        for seed, (kind, candidates) in product(SEEDS[task], budgets.items()):
            which = {"task": task, "kind": kind, "candidates": candidates, "seed": seed}
            if not any(which.items() <= run.items() for run in read(file)):
                line = json.dumps(which | measure(**which))
                with file.open("a") as lines:
                    print(line, file=lines)


def means(runs: pd.DataFrame) -> pd.DataFrame:
    return runs.groupby(["task", "kind", "candidates"]).agg(
        seeds=("seed", "size"),
        seconds=("seconds", "mean"),
        test=("test", "mean"),
        error=("test", "sem"),
        worst=("test", "min"),
    )


def seconds_to(accuracy: float, points: pd.DataFrame) -> float:
    """When the line through these means first reaches the accuracy. NaN if it never does."""
    return np.interp(accuracy, points["test"].cummax(), points["seconds"], right=np.nan)


def plot(runs: pd.DataFrame, file: Path) -> None:
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    for axes, (task, own) in zip(figure.subplots(1, 2), runs.groupby("task"), strict=True):
        for colour, (kind, each) in zip(("C1", "C0"), own.groupby("kind"), strict=True):
            axes.scatter(each["seconds"], 100 * each["test"], 10, colour, alpha=0.35, lw=0)
            points = means(each).droplevel(["task", "kind"])
            x, y = points["seconds"], 100 * points["test"]
            axes.errorbar(x, y, 100 * points["error"], fmt=f"o-{colour}", label=NAMES[kind])
            for count in points.index:
                axes.annotate(count, (x[count], y[count]), (5, -11), textcoords="offset points")
        axes.set(title=task, xlabel="Command to result (s)", ylabel="Test accuracy (%)", xlim=0)
    axes.legend()
    figure.savefig(file, dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()
    add_missing_runs(arguments.runs)
    runs = pd.DataFrame(read(arguments.runs))
    print((table := means(runs)).round(4).to_string())
    for task in SEEDS:
        rival = table.loc[task, "one-fold", 100]
        share = seconds_to(rival["test"], table.loc[task, "sweep"]) / rival["seconds"]
        print(f"{task}: {rival['test']:.2%} takes {share:.0%} of the rival's time")
    if arguments.plot:
        plot(runs, arguments.plot)
