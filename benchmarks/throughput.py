"""Images per second of the default MetENet at batch 128, all slots together.

    python -m benchmarks.throughput

It compares the product's loop with both baselines on every CPU core, and with the cores' matrix
rate. Operations are counted as direct convolutions, also where Winograd's method does fewer.
"""

import multiprocessing
import os
import statistics
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.common import hardware, spread
from benchmarks.loops import Expert, Stock, on_device
from trainables.data.dataset import open_dataset
from trainables.devices.reference import BATCH, MODEL, reference_trial
from trainables.jobs import Recorder
from trainables.training.allocator import ALLOCATOR_ENVIRONMENT
from trainables.training.device import pick_device
from trainables.training.loop import NetworkLearner

EPOCHS = 4  # the first warms up


def epoch_seconds(kind: str, steps: int, barrier) -> list[float]:
    torch.set_num_threads(1)
    trial = reference_trial(steps, EPOCHS)
    dataset = open_dataset(trial.images)
    if kind in ("sweep", "graphs"):
        learner = NetworkLearner(trial, link := Recorder(graphs=kind == "graphs"))
        barrier.wait()
        learner.fit()
        assert kind != "graphs" or learner.run_step.graph is not None, "the step was not captured"
        return [epoch.seconds for epoch in link.epochs]
    data = on_device(dataset) if kind == "expert" else (dataset.images, dataset.labels)
    loop = (Expert if kind == "expert" else Stock)(MODEL, trial.recipe, *data, trial.train)
    barrier.wait()
    times = [time.perf_counter()]
    for epoch in range(EPOCHS):
        loop.epoch(epoch)
        next(loop.network.parameters()).sum().item()
        times.append(time.perf_counter())
    return np.diff(times).tolist()


def matrix_rate(barrier) -> float:
    """Floating-point operations per second of one core, at the training precision."""
    torch.set_num_threads(1)
    matrix, times = torch.randn(2048, 2048).to(pick_device().precision), []
    barrier.wait()
    for _ in range(8):
        started = time.perf_counter()
        matrix @ matrix
        times.append(time.perf_counter() - started)
    return 2 * 2048**3 / statistics.median(times)


def side_by_side(slots: int, work, *arguments) -> list:
    spawn = multiprocessing.get_context("spawn")
    with spawn.Manager() as manager, ProcessPoolExecutor(slots, spawn) as pool:
        barrier = manager.Barrier(slots)
        return [f.result() for f in [pool.submit(work, *arguments, barrier) for _ in range(slots)]]


def measure(kind: str, slots: int, steps: int) -> float:
    before = dict(os.environ)
    if kind in ("sweep", "graphs"):  # as a slot has it
        os.environ.update(ALLOCATOR_ENVIRONMENT)
    seconds = np.array(side_by_side(slots, epoch_seconds, kind, steps))
    os.environ.clear()
    os.environ.update(before)
    rates = (steps * BATCH / seconds[:, 1:]).sum(0).tolist()
    print(f"{kind:6} × {slots}: {spread(rates, 0)} images/s", flush=True)
    return statistics.median(rates)


if __name__ == "__main__":
    os.environ["SWEEP_DEVICE"] = "cpu"
    print(hardware())
    cores = torch.get_num_threads()
    stock, expert, ours = (measure(kind, cores, 6) for kind in ("stock", "expert", "sweep"))
    model = NetworkLearner(reference_trial(1, 1), Recorder()).model.eval()
    with FlopCounterMode(display=False) as counter:
        model(torch.zeros(2, 32, 32, 3)).sum().backward()
    share = ours * counter.get_total_flops() / 2 / sum(side_by_side(cores, matrix_rate))
    print(f"{ours / stock:.2f}× stock, {ours / expert:.2f}× expert, {share:.0%} of matrix rate")
