"""CIFAR, from the publisher's binary or Python archive."""

from pathlib import Path
from typing import Any

import numpy as np

from trainables.data.download import download
from trainables.data.source import Listing, Part, Source

_BATCHES = {Part.TRAIN: [f"data_batch_{n}" for n in range(1, 6)], Part.TEST: ["test_batch"]}
_NAMES = [name for names in _BATCHES.values() for name in names]
_CLASSES = (
    "airplane",
    "automobile",
    "bird",
    "cat",
    "deer",
    "dog",
    "frog",
    "horse",
    "ship",
    "truck",
)


def cifar10(root: Path) -> Source:
    folder = root / "cifar-10-batches-bin"
    binaries = [folder / f"{name}.bin" for name in _NAMES]
    if all(file.exists() for file in binaries):
        return Source(binaries, lambda: _read_binary(folder))
    files = [root / "cifar-10-batches-py" / name for name in _NAMES]
    return _python_archive("CIFAR10", root, files, "cifar-10-python.tar.gz")


def _read_binary(folder: Path) -> Listing:
    parts = {}
    for part, names in _BATCHES.items():
        content = np.concatenate([np.fromfile(folder / f"{name}.bin", np.uint8) for name in names])
        records = content.reshape(-1, 1 + 3 * 32 * 32)  # a label, then three colour planes
        parts[part] = records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), records[:, 0]
    return Listing.of_parts(_CLASSES, parts)


def _python_archive(kind: str, root: Path, files: list[Path], archive: str) -> Source:
    def open_part(**options: bool) -> Any:
        from torchvision import datasets

        # torchvision checks the publisher's checksums before it unpickles a batch.
        return getattr(datasets, kind)(root, **options)

    def read() -> Listing:
        sets = {Part.TRAIN: open_part(train=True), Part.TEST: open_part(train=False)}
        parts = {part: (each.data, np.array(each.targets)) for part, each in sets.items()}
        return Listing.of_parts(sets[Part.TRAIN].classes, parts)

    remedy = f"Get https://www.cs.toronto.edu/~kriz/{archive} and put it in {root}."
    download(root, files, lambda: open_part(download=True), remedy)
    return Source(files, read)
