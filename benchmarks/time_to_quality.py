"""Test accuracy against wall time: the product beside ASHA on one fold.

    python -m benchmarks.time_to_quality RUNS.jsonl [--plot FILE.png]

Each run is added to RUNS.jsonl, and one that is already there is not repeated. All of them take
about an hour on 2 cores. `benchmarks/runs/time-to-quality.jsonl` has those behind the manual.
"""

import argparse
import json
from itertools import product
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from benchmarks.whole_sweep import measure

SEEDS = {"cifar10": range(10, 20), "fashion-mnist": range(10, 15)}
CANDIDATES = {"one-fold": 100, "sweep": 30}
NAMES = {"one-fold": "ASHA on one fold", "sweep": "sweep"}


def read(file: Path) -> list[dict]:
    return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []


def add_missing_runs(file: Path) -> None:
    """The two sides take turns, as a machine's speed drifts."""
    for task, seeds in SEEDS.items():
        for seed, (kind, candidates) in product(seeds, CANDIDATES.items()):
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


def plot(runs: pd.DataFrame, file: Path) -> None:
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    for axes, (task, own) in zip(figure.subplots(1, 2), runs.groupby("task"), strict=True):
        for colour, (kind, each) in zip(("C1", "C0"), own.groupby("kind"), strict=True):
            seconds, test = each["seconds"], 100 * each["test"]
            axes.scatter(seconds, test, 16, colour, alpha=0.45, lw=0)
            label = f"{NAMES[kind]}, {CANDIDATES[kind]} candidates"
            errors = test.sem(), seconds.sem()
            axes.errorbar(seconds.mean(), test.mean(), *errors, f"o{colour}", label=label)
        axes.set(title=task, xlabel="Command to result (s)", ylabel="Test accuracy (%)", xlim=0)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    figure.savefig(file, dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()
    add_missing_runs(arguments.runs)
    runs = pd.DataFrame(read(arguments.runs))
    print(means(runs).round(4).to_string())
    if arguments.plot:
        plot(runs, arguments.plot)
