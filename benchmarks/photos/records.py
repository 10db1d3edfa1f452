"""The file of runs: one JSON line for each."""

import hashlib
import json
from collections import Counter
from pathlib import Path

from benchmarks.photos import layout
from benchmarks.photos.methods import Outcome


def describe_images(folder: Path) -> dict:
    """`split` tells whether two runs had the same images. `test` has each class's count."""
    train, test = layout.images(folder, "train"), layout.images(folder, "test")
    names = "\n".join(file.relative_to(folder).as_posix() for file in train + test)
    split = hashlib.sha256(names.encode()).hexdigest()[:12]
    return {
        "split": split,
        "train": len(train),
        "test": list(Counter(layout.labels(test)).values()),
    }


def describe_outcome(outcome: Outcome, folder: Path) -> dict:
    """Test images are given by their position in `layout.images`."""
    truth = layout.labels(layout.images(folder, "test"))
    pairs = list(enumerate(zip(outcome.predicted, truth, strict=True)))
    return {
        "seconds": round(outcome.seconds, 1),
        "wrong": [row for row, (said, label) in pairs if said not in (label, None)],
        "left_out": [row for row, (said, _) in pairs if said is None],
        **outcome.details,
    }


def append(file: Path, run: dict) -> None:
    with file.open("a") as lines:
        print(json.dumps(run, separators=(",", ":")), file=lines)


def current(file: Path) -> list[dict]:
    """The last run of each set, method and seed, among those on the set's latest images."""
    runs = list(map(json.loads, file.read_text().splitlines())) if file.exists() else []
    splits = {run["set"]: run["split"] for run in runs}
    runs = [run for run in runs if run["split"] == splits[run["set"]]]
    return list({(run["set"], run["method"], run["seed"]): run for run in runs}.values())
