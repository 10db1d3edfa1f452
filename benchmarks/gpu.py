"""Everything that can only be measured on a GPU. Of the product it needs `trainables` alone.

    python -m benchmarks.gpu [speed] [agreement] [memory] [streams]

`speed` compares both baselines, eager steps and CUDA graphs, at one to eight trials on the device.
The extra time of a first epoch is the cost of warming up and capturing.
"""

import os
import sys
import time

import torch

from benchmarks.common import hardware
from benchmarks.throughput import invent_images, make_trial, measure
from trainables.jobs import Recorder
from trainables.models.catalogue import MetENetOptions
from trainables.training.device import pick_device
from trainables.training.loop import NetworkLearner


def trained(trial, graphs: bool) -> NetworkLearner:
    os.environ["SWEEP_CUDA_GRAPHS"] = str(int(graphs))
    learner = NetworkLearner(trial, Recorder())
    learner.fit()
    assert not graphs or learner.run_step.graph is not None, "the step was not captured"
    return learner


def speed() -> None:
    entry = invent_images(128 * 300)
    measure("stock", 1, entry)
    for kind in ("expert", "sweep", "graphs"):
        for slots in (1, 2, 4, 8):
            measure(kind, slots, entry)


def agreement() -> None:
    entry = invent_images(128 * 20)
    for graphs in (False, True):
        losses = [e.metrics["train_loss"] for e in trained(make_trial(entry), graphs).link.epochs]
        print(f"{'graphed' if graphs else 'eager'} training loss by epoch: {losses}")


def memory() -> None:
    entry = invent_images(128 * 20)
    for number in range(200):
        model = MetENetOptions(
            name="metenet", blocks=2 + number % 4, filters=16 + 16 * (number % 3)
        )
        trained(make_trial(entry, 1, model), graphs=True)
        if number in (23, 99, 199):
            print(
                f"after {number + 1} trials: {torch.cuda.memory_reserved() / 1e6:.0f} MB reserved"
            )


def streams(steps: int = 300) -> None:
    """An experiment: several trials' graphs in one process, each on its own stream."""
    entry = invent_images(128 * 20)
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
    if not pick_device().cuda or pick_device().precision == torch.float16:
        sys.exit("This needs a CUDA GPU that trains in bf16 or fp32, as fp16 has no graphs.")
    print(hardware())
    for part in sys.argv[1:] or ["speed", "agreement", "memory", "streams"]:
        globals()[part]()
