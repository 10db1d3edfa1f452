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
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.common import hardware, spread
from benchmarks.loops import Expert, Stock, on_device
from trainables.data.dataset import open_dataset
from trainables.data.loading import load_dataset
from trainables.data.spec import DataSpec
from trainables.jobs import Recorder, Trial
from trainables.models.catalogue import MetENetOptions
from trainables.training.allocator import ALLOCATOR_ENVIRONMENT
from trainables.training.device import pick_device
from trainables.training.loop import NetworkLearner
from trainables.training.recipe import Recipe

EPOCHS = 4  # the first warms up
MODEL = MetENetOptions(name="metenet")


def invent_images(count: int) -> str:
    """A cache entry of CIFAR-sized noise, brighter in some classes than in others."""
    labels = np.arange(count) % 10
    noise = np.random.default_rng(0).integers(0, 200, (count, 32, 32, 3))
    with TemporaryDirectory() as folder:
        file = Path(folder, "noise.npz")
        np.savez(
            file, images=(noise + 5 * labels[:, None, None, None]).astype(np.uint8), labels=labels
        )
        return load_dataset(DataSpec(path=str(file))).entry


def make_trial(entry: str, epochs: int = EPOCHS, model: MetENetOptions = MODEL) -> Trial:
    rows, recipe = np.arange(len(open_dataset(entry).labels)), Recipe(epochs=epochs, flip=True)
    return Trial(entry, {}, model, recipe, "accuracy", 0, 0, rows, rows[:0], epochs)


def epoch_seconds(kind: str, entry: str, barrier) -> list[float]:
    torch.set_num_threads(1)
    trial, dataset = make_trial(entry), open_dataset(entry)
    if kind in ("sweep", "graphs"):
        learner = NetworkLearner(trial, link := Recorder())
        barrier.wait()
        learner.fit()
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


def measure(kind: str, slots: int, entry: str) -> float:
    before = dict(os.environ)
    if kind in ("sweep", "graphs"):  # as a slot has it
        os.environ.update(ALLOCATOR_ENVIRONMENT, SWEEP_CUDA_GRAPHS=str(int(kind == "graphs")))
    seconds = np.array(side_by_side(slots, epoch_seconds, kind, entry))
    os.environ.clear()
    os.environ.update(before)
    rates = (len(open_dataset(entry).labels) / seconds[:, 1:]).sum(0).tolist()
    first = seconds[:, 0].mean() - seconds[:, 1:].mean()
    print(
        f"{kind:6} × {slots}: {spread(rates, 0)} images/s; first epoch {first:+.2f} s", flush=True
    )
    return statistics.median(rates)


if __name__ == "__main__":
    os.environ["SWEEP_DEVICE"] = "cpu"
    print(hardware())
    entry, cores = invent_images(128 * 6), torch.get_num_threads()
    stock, expert, ours = (measure(kind, cores, entry) for kind in ("stock", "expert", "sweep"))
    model = NetworkLearner(make_trial(entry), Recorder()).model.eval()
    with FlopCounterMode(display=False) as counter:
        model(torch.zeros(2, 32, 32, 3)).sum().backward()
    share = ours * counter.get_total_flops() / 2 / sum(side_by_side(cores, matrix_rate))
    print(f"{ours / stock:.2f}× stock, {ours / expert:.2f}× expert, {share:.0%} of matrix rate")
