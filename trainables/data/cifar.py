"""CIFAR, from the publisher's binary or Python archive."""

from pathlib import Path
from typing import Any

import numpy as np

from trainables.data.download import download
from trainables.data.source import Listing, Part, Source
from trainables.errors import UnavailableError

_BATCHES = {Part.TRAIN: [f"data_batch_{n}" for n in range(1, 6)], Part.TEST: ["test_batch"]}
_RECORD = 1 + 3 * 32 * 32  # bytes: a label, then three colour planes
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


def cifar100(root: Path) -> Source:
    files = [root / "cifar-100-python" / name for name in ("train", "test", "meta")]
    return _python_archive("CIFAR100", root, files, "cifar-100-python.tar.gz")


def _read_binary(folder: Path) -> Listing:
    parts = {}
    for part, names in _BATCHES.items():
        content = np.concatenate([np.fromfile(folder / f"{name}.bin", np.uint8) for name in names])
        if not content.size or content.size % _RECORD:
            raise UnavailableError(f"a file in {folder} is cut short. Unpack the archive again.")
        records = content.reshape(-1, _RECORD)
        parts[part] = records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), records[:, 0]
    return Listing.of_parts(_CLASSES, parts)


def _python_archive(kind: str, root: Path, files: list[Path], archive: str) -> Source:
    def open_part(**options: bool) -> Any:
        from torchvision import datasets

        # torchvision checks the publisher's checksums before it unpickles a batch.
        return getattr(datasets, kind)(root, **options)

    def read() -> Listing:
        try:
            sets = {Part.TRAIN: open_part(train=True), Part.TEST: open_part(train=False)}
        except RuntimeError:
            damage = f"{files[0].parent} differs from the publisher's files. Delete it. {remedy}"
            raise UnavailableError(damage) from None
        parts = {part: (each.data, np.array(each.targets)) for part, each in sets.items()}
        return Listing.of_parts(sets[Part.TRAIN].classes, parts)

    remedy = f"Get https://www.cs.toronto.edu/~kriz/{archive} and put it in {root}."
    download(root, files, lambda: open_part(download=True), remedy)
    return Source(files, read)
