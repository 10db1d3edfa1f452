"""A whole sweep, from command to result: the product beside three baselines.

    python -m benchmarks.whole_sweep [--task cifar10] [--seeds 0 1 2] [--only sweep one-fold]
                                     [--candidates 40]

The tasks are sized for a small CPU, except `full`, which is `metenet-cifar10` itself. The baselines
leave Ray's defaults alone, which contact outside addresses.
"""

import argparse
import json
import os
import sys
from pathlib import Path

from benchmarks.common import SWEEP, hardware, scratch, timed
from orchestrator.study.files import dump_yaml, read_study, shipped_studies
from orchestrator.study.loading import Loader
from orchestrator.study.merging import merge
from trainables.data.loading import load_dataset

FULL = read_study(shipped_studies()["metenet-cifar10"])
SMALL = {
    "data": {"limit": 6000, "size": 16, "test": 0.6},
    "model": {
        "blocks": {"low": 2, "high": 4, "default": 3},
        "filters": {"choices": [8, 12, 16], "default": 12},
        "hidden": 256,
    },
    "train": {"epochs": 9},
}
# Other images, another network, another optimiser and longer training.
FASHION = {
    "data": {"name": "fashion-mnist", "limit": 6000, "size": 20, "test": 0.7, "folds": 5},
    "model": {"name": "classic-cnn", "filters": {"choices": [4, 8, 12, 16], "default": 8}},
    "train": {
        "epochs": 27,
        "optimizer": "adamw",
        "lr": {"low": 1e-4, "high": 1e-1, "log": True, "default": 2e-3},
        "weight_decay": {"low": 1e-3, "high": 1.0, "log": True, "default": 0.05},
        "warmup": {"low": 0.0, "high": 0.5, "default": 0.1},
        "batch_size": {"choices": [32, 64, 128, 256], "default": 128},
    },
}
TASKS = {"cifar10": merge(FULL, SMALL), "fashion-mnist": FASHION, "full": FULL}


def command_for(kind: str, file: Path, folder: Path) -> list[object]:
    if kind == "sweep":
        return [*SWEEP, "run", file, "--json"]
    if kind == "one-fold":
        return [sys.executable, "-m", "benchmarks.one_fold", file, folder]
    return [sys.executable, "-m", "benchmarks.baselines", kind, file, folder]


def measure(task: str, kind: str, candidates: int, seed: int) -> dict:
    with scratch() as folder:
        file = folder / "study.yaml"
        search = {"seed": seed, "candidates": candidates}
        file.write_text(dump_yaml(merge(TASKS[task], {"search": search})))
        load_dataset(Loader().load(file)[0].study.data)  # cached for all alike
        environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent.parent)}
        seconds, said = timed(command_for(kind, file, folder), cwd=folder, env=environment)
    best = json.loads(said.splitlines()[-1])["sweeps"][0]["best"]
    print(
        f"{task}, {candidates} candidates, seed {seed}, {kind:8} {seconds:7.1f} s, "
        f"cross-validation {best['mean']:.2%}, test {best['test']['accuracy']:.2%}, "
        f"{best['params']}",
        flush=True,
    )
    return {"seconds": round(seconds, 1), "test": round(best["test"]["accuracy"], 4)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task", choices=TASKS, default="cifar10")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--only", nargs="+", default=["sweep", "one-fold", "expert", "stock"])
    parser.add_argument("--candidates", type=int, default=40)
    arguments = parser.parse_args()
    print(hardware())
    for seed in arguments.seeds:
        for kind in arguments.only:
            measure(arguments.task, kind, arguments.candidates, seed)
