"""Everything that can only be measured on a GPU, in under ten minutes.

    python -m benchmarks.gpu [check] [speed] [agreement] [memory] [search]

`search` runs `metenet-cifar10` as shipped, so it needs CIFAR-10; the rest train on noise.
"""

import json
import sys
import time
from dataclasses import replace

import torch

from benchmarks.common import SWEEP, hardware, scratch, timed
from benchmarks.throughput import measure
from trainables.devices.reference import MODEL, reference_trial
from trainables.jobs import Recorder
from trainables.run_job import run_job
from trainables.training.device import pick_device

STEPS = 300  # an epoch of one fold of CIFAR-10


def check() -> None:
    """The self-check as a first run pays for it, and what it decides."""
    seconds, said = timed([*SWEEP, "doctor"])
    print(f"{said}sweep doctor took {seconds:.0f} s")


def speed() -> None:
    """Training steps alone, of both baselines, eager steps and graphs, by trials on the GPU."""
    counts = {"stock": (4,), "expert": (1, 4, 8), "sweep": (1, 4), "graphs": (1, 2, 4)}
    best = {kind: max(measure(kind, n, STEPS) for n in each) for kind, each in counts.items()}
    ratios = (f"{best['graphs'] / best[kind]:.2f}× {kind}" for kind in ("stock", "expert"))
    print(f"Each at its best, graphs are {' and '.join(ratios)}")


def agreement() -> None:
    for graphs in (False, True):
        run_job(reference_trial(20, 4), link := Recorder(graphs), 1)
        losses = [epoch.metrics["train_loss"] for epoch in link.epochs]
        print(f"{'graphed' if graphs else 'eager'} training loss by epoch: {losses}")


def memory() -> None:
    """Whether captures leave memory behind, and what a trial costs beyond its steps."""
    started = time.perf_counter()
    for number in range(200):
        shape = {"blocks": 2 + number % 4, "filters": 16 + 16 * (number % 3)}
        trial = replace(reference_trial(5, 1), model=MODEL.model_copy(update=shape))
        assert run_job(trial, Recorder(graphs=True), 1).done
        if number in (23, 107, 191):  # each ends a round of the twelve shapes
            reserved = torch.cuda.memory_reserved() / 1e6
            print(f"after {number + 1} trials: {reserved:.0f} MB reserved")
    print(f"{(time.perf_counter() - started) / 200:.2f} s for a trial of five steps")


def search() -> None:
    with scratch():
        seconds, said = timed([*SWEEP, "run", "metenet-cifar10", "--json"])
    sweep = json.loads(said)["sweeps"][0]
    best, epochs = sweep["best"], sum(each["epochs"] for each in sweep["candidates"])
    print(
        f"metenet-cifar10: {seconds:.0f} s for {epochs} epochs on {sweep['environment']['slots']}; "
        f"cross-validation {best['mean']:.2%}, test {best['test']['accuracy']:.2%}"
    )


if __name__ == "__main__":
    if not pick_device().cuda:
        sys.exit("This needs a CUDA GPU.")
    print(hardware(), f"; torch {torch.__version__}", sep="")
    for part in sys.argv[1:] or ["check", "speed", "agreement", "memory", "search"]:
        globals()[part]()
