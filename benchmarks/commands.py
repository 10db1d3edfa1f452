"""What users wait for besides training, on a small and a ten times larger input.

python -m benchmarks.commands [commands] [decoding] [readers] [models]
"""

import io
import os
import sys
import threading
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import torch
from PIL import Image

from benchmarks.common import SWEEP, hardware, scratch, timed
from trainables.data.loading import load_dataset
from trainables.data.spec import DataSpec
from trainables.devices.reference import reference_trial
from trainables.errors import SweepError
from trainables.jobs import Recorder
from trainables.models.catalogue import BUILT_IN, parse_options
from trainables.models.weights import SOURCES
from trainables.training.loop import NetworkLearner


def write_photos(folder: Path, count: int, side: int = 96) -> Path:
    """Distinct JPEGs in ten classes."""
    random = np.random.default_rng(0)
    for number in range(count):
        if number < 10:
            (folder / str(number)).mkdir(parents=True)
        coarse = random.integers(0, 160, (6, 6, 3)) + 10 * (number % 10)
        image = Image.fromarray(coarse.astype(np.uint8)).resize((side, side), Image.Resampling.BOX)
        image.save(content := io.BytesIO(), "JPEG")
        (folder / str(number % 10) / f"{number}.jpg").write_bytes(content.getvalue())
    return folder


def with_peak_memory(command: list, **options) -> str:
    """Of all its processes together, counting shared pages once."""
    peak, done = [0], threading.Event()

    def watch() -> None:
        while not done.wait(1):
            with suppress(psutil.Error):
                family = psutil.Process().children(recursive=True)
                peak.append(sum(each.memory_full_info().pss for each in family))

    threading.Thread(target=watch).start()
    seconds = timed(command, **options)[0]
    done.set()
    return f"{seconds:.1f} s, {max(peak) / 1e6:,.0f} MB"


def commands() -> None:
    for images, candidates in ((300, 6), (3000, 60)):
        with scratch() as folder:
            os.environ["SWEEP_CACHE"] = str(folder / "cache")
            write_photos(folder / "p", images, 16)
            run = f"run p.yaml --only scratch --epochs 3 --candidates {candidates}"
            print(f"{images:,} images, {candidates} candidates")
            later = ("show p", "list", "report", "predict p/scratch p", "evaluate p/scratch p")
            for words in ("--help", "init p", f"{run} --dry-run", run, run, *later):
                seconds, said = timed([*SWEEP, *words.split()], cwd=folder)
                forecast = said.splitlines()[-1] if "dry" in words else ""
                print(f"  sweep {words}: {seconds:.2f} s {forecast}", flush=True)
            seconds = timed(
                [*SWEEP, "export", "p/scratch", "--out", "a.onnx", "--int8"], cwd=folder
            )[0]
            print(f"  sweep export --int8: {seconds:.2f} s")


def decoding() -> None:
    script = "from trainables.data.loading import *; load_dataset(DataSpec(path='p', size=64))"
    for count in (20_000, 200_000):
        with scratch() as folder:
            os.environ["SWEEP_CACHE"] = str(folder / "cache")
            write_photos(folder / "p", count)
            cold, warm = (
                with_peak_memory([sys.executable, "-c", script], cwd=folder) for _ in "12"
            )
            print(f"{count:,} JPEGs of 96 px to 64 px: cold {cold}; cached {warm}", flush=True)
            study = "data: {path: p, size: 64, folds: 4}\nmodel: {name: mlp, hidden: 4}\n"
            (folder / "p.yaml").write_text(study + "train: {epochs: 1, crop: 0, batch_size: 512}")
            for slots in (1, 4):
                run = [*SWEEP, "run", "p.yaml", "--slots", slots, "--name", slots]
                print(
                    f"  a sweep on {slots} slot(s): {with_peak_memory(run, cwd=folder)}", flush=True
                )


def readers() -> None:
    with scratch() as folder:
        os.environ["SWEEP_CACHE"] = str(folder / "cache")
        for name in ("digits", "cifar10", "mnist", "fashion-mnist", "miniplaces"):
            times = [time.perf_counter()]
            with suppress(SweepError):
                for _ in range(2):
                    count = len(load_dataset(DataSpec(name=name)).labels)
                    times.append(time.perf_counter())
                cold, warm = np.diff(times)
                print(f"{name}: {count:,} images, {cold:.2f} s, then {warm:.2f} s")


def models() -> None:
    torch.set_num_threads(1)
    for name in [
        name for name, kind in BUILT_IN.items() if kind.has_epochs and name != "resnet101"
    ]:
        options = parse_options({"name": name} | ({"pretrained": False} if name in SOURCES else {}))
        pace = NetworkLearner(replace(reference_trial(3, 1), model=options), Recorder()).pace()
        print(f"{name}: {128 * 3 / pace.epoch_seconds:,.0f} images/s on one slot", flush=True)


if __name__ == "__main__":
    print(hardware())
    for part in sys.argv[1:] or ["commands", "decoding", "readers", "models"]:
        globals()[part]()
