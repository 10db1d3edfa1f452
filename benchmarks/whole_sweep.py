"""A whole sweep on CIFAR-10, from command to result: the product beside three baselines.

    python -m benchmarks.whole_sweep [--full] [--seeds 0 1 2] [--only sweep one-fold]
                                     [--candidates 40]

By default the images and widths are sized for a small CPU; `--full` is `metenet-cifar10` itself.
The baselines leave Ray's defaults alone, which contact outside addresses.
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

SMALL = {
    "data": {"limit": 6000, "size": 16, "test": 0.6},
    "model": {
        "blocks": {"low": 2, "high": 4, "default": 3},
        "filters": {"choices": [8, 12, 16], "default": 12},
        "hidden": 256,
    },
    "train": {"epochs": 9},
}


def command_for(kind: str, file: Path, folder: Path) -> list[object]:
    if kind == "sweep":
        return [*SWEEP, "run", file, "--json"]
    if kind == "one-fold":
        return [sys.executable, "-m", "benchmarks.one_fold", file, folder]
    return [sys.executable, "-m", "benchmarks.baselines", kind, file, folder]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--only", nargs="+", default=["sweep", "one-fold", "expert", "stock"])
    parser.add_argument("--candidates", type=int, default=40)
    arguments = parser.parse_args()
    study = merge(read_study(shipped_studies()["metenet-cifar10"]), {} if arguments.full else SMALL)
    environment = {"PYTHONPATH": str(Path(__file__).parent.parent)}
    print(hardware())
    for seed in arguments.seeds:
        for kind in arguments.only:
            with scratch() as folder:
                file = folder / "study.yaml"
                search = {"seed": seed, "candidates": arguments.candidates}
                file.write_text(dump_yaml(merge(study, {"search": search})))
                load_dataset(Loader().load(file)[0].study.data)  # cached for all alike
                command = command_for(kind, file, folder)
                seconds, said = timed(command, cwd=folder, env=os.environ | environment)
            best = json.loads(said.splitlines()[-1])["sweeps"][0]["best"]
            print(
                f"seed {seed} {kind:8} {seconds:7.1f} s, cross-validation {best['mean']:.2%}, "
                f"test {best['test']['accuracy']:.2%}, {best['params']}",
                flush=True,
            )
