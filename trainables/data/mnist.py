"""MNIST and Fashion-MNIST, through torchvision."""

from pathlib import Path
from typing import Any

from trainables.data.download import download
from trainables.data.source import Listing, Part, Source

_FILES = [
    f"{part}-{content}-ubyte"
    for part in ("train", "t10k")
    for content in ("images-idx3", "labels-idx1")
]


def mnist(root: Path) -> Source:
    return _source("MNIST", root, "https://ossci-datasets.s3.amazonaws.com/mnist/")


def fashion_mnist(root: Path) -> Source:
    return _source("FashionMNIST", root, "https://github.com/zalandoresearch/fashion-mnist")


def _source(kind: str, root: Path, publisher: str) -> Source:
    def open_part(**options: bool) -> Any:
        from torchvision import datasets

        return getattr(datasets, kind)(root, **options)

    def read() -> Listing:
        sets = {Part.TRAIN: open_part(train=True), Part.TEST: open_part(train=False)}
        classes = [name.split(" - ")[0] for name in sets[Part.TRAIN].classes]  # "7 - seven"
        parts = {
            part: (each.data.numpy()[..., None], each.targets.numpy())
            for part, each in sets.items()
        }
        return Listing.of_parts(classes, parts)

    folder = root / kind / "raw"
    files = [folder / name for name in _FILES]
    archives = ", ".join(f"{name}.gz" for name in _FILES)
    remedy = f"Get {archives} from {publisher} and put them in {folder}."
    download(root, files, lambda: open_part(download=True), remedy)
    return Source(files, read)
