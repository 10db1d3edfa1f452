"""Checks and experiments on CUDA graphs. Needs a GPU, and of the product only `trainables`.

    python -m benchmarks.graphs

Speed against eager steps, capture cost and trials per GPU are in `benchmarks.throughput`.
"""

import os
import sys
import time

import torch

from benchmarks.common import hardware
from benchmarks.throughput import invent_images, make_trial
from trainables.jobs import Recorder
from trainables.models.catalogue import MetENetOptions
from trainables.training.loop import NetworkLearner


def trained(trial, graphs: bool) -> NetworkLearner:
    os.environ["SWEEP_CUDA_GRAPHS"] = str(int(graphs))
    learner = NetworkLearner(trial, Recorder())
    learner.fit()
    assert not graphs or learner.run_step.graph is not None, "the step was not captured"
    return learner


def agreement(entry: str) -> None:
    for graphs in (False, True):
        losses = [e.metrics["train_loss"] for e in trained(make_trial(entry), graphs).link.epochs]
        print(f"{'graphed' if graphs else 'eager'} training loss by epoch: {losses}")


def memory(entry: str) -> None:
    for number in range(200):
        model = MetENetOptions(
            name="metenet", blocks=2 + number % 4, filters=16 + 16 * (number % 3)
        )
        trained(make_trial(entry, 1, model), graphs=True)
        if number in (23, 99, 199):
            print(
                f"after {number + 1} trials: {torch.cuda.memory_reserved() / 1e6:.0f} MB reserved"
            )


def streams(entry: str, steps: int = 300) -> None:
    """An experiment: several trials' graphs in one process, each on its own stream."""
    graphed = [trained(make_trial(entry, 1), graphs=True).run_step for _ in range(8)]
    for count in (1, 2, 4, 8):
        torch.cuda.synchronize()
        started = time.perf_counter()
        for _ in range(steps):
            for each in graphed[:count]:
                with torch.cuda.stream(each.stream):
                    each.graph.replay()
        torch.cuda.synchronize()
        rate = 128 * steps * count / (time.perf_counter() - started)
        print(f"{count} streams: {rate:,.0f} images/s")


if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("This needs a CUDA GPU.")
    print(hardware())
    images = invent_images(128 * 20)
    for part in (agreement, memory, streams):
        part(images)
