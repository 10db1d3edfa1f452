"""The time of a training step with each of the recipe's options, on small and on large images.

python -m benchmarks.augmentation
"""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from benchmarks.common import hardware, scratch
from trainables.data.loading import Fit, load_dataset
from trainables.data.spec import DataSpec
from trainables.jobs import Recorder, TrainJob
from trainables.models.catalogue import parse_options
from trainables.training.augment import augment_images
from trainables.training.loop import NetworkLearner
from trainables.training.mixing import mix_images
from trainables.training.recipe import Recipe

CASES = [({"name": "metenet"}, 128, 32), ({"name": "resnet18", "pretrained": False}, 16, 224)]
OPTIONS: list[dict[str, Any]] = [
    {},
    {"crop": None},
    {"resized_crop": 0.3},
    {"rotation": 15},
    {"quarter_turns": True},
    {"colour_jitter": 0.3},
    {"hue_jitter": 0.1},
    {"trivial_augment": True},
    {"cutmix": 1},
    {"cutmix": 1, "mixup": 0.2},
    {"layer_decay": 0.8},
    {"ema_decay": 0.99},
]


def milliseconds(work: Callable[[], object], learner: NetworkLearner, repeats: int) -> float:
    """The median, after one call to warm up. On a CPU, other processes' turns do not count."""
    clock = time.process_time if learner.device.where.type == "cpu" else time.perf_counter
    times = []
    for _ in range(1 + repeats):
        started = clock()
        work()
        learner.device.synchronize()
        times.append(clock() - started)
    return 1000 * statistics.median(times[1:])


def measure(job: TrainJob, repeats: int) -> tuple[float, float]:
    """Milliseconds for a whole step, and for its augmentation alone."""
    learner = NetworkLearner(job, Recorder())
    pixels = next(learner.batches(job.train, len(job.train)))
    patches = torch.rand(len(pixels), device=pixels.device)

    def augment() -> None:
        augmented = augment_images(job.recipe, pixels, patches < 0)
        mix_images(job.recipe, augmented, patches[0], patches)

    step = milliseconds(lambda: list(learner._steps(0)), learner, repeats)
    return step, milliseconds(augment, learner, 15)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3, help="timed steps for each option")
    repeats = parser.parse_args().repeats
    torch.set_num_threads(1)
    print(f"{hardware()}; one thread")
    for options, count, side in CASES:
        with scratch() as folder:
            images = np.random.default_rng(0).integers(0, 256, (count, side, side, 3), np.uint8)
            np.savez(file := folder / "noise.npz", images=images, labels=np.arange(count) % 2)
            entry = load_dataset(DataSpec(path=str(file)), fit=Fit(largest=side)).entry
        model, rows = parse_options(options), np.arange(count)
        print(f"{model.name}, {count} images of {side}×{side}")
        for option in OPTIONS:
            recipe = Recipe(**model.recipe_defaults() | {"crop": 0} | option)
            job = TrainJob(entry, {}, model, recipe, "accuracy", 0, 0, rows, rows[:0], 1)
            step, alone = measure(job, repeats)
            print(f"  {option!s:32} step {step:6.0f} ms, augmentation {alone:5.1f} ms", flush=True)


if __name__ == "__main__":
    main()
