"""SVHN's cropped digits. The publisher stores the digit 0 as label 10."""

from pathlib import Path

from trainables.data.download import download
from trainables.data.source import Listing, Part, Source


def svhn(root: Path) -> Source:
    files = {Part.TRAIN: root / "train_32x32.mat", Part.TEST: root / "test_32x32.mat"}

    def fetch() -> None:
        from torchvision.datasets import SVHN

        for split in ("train", "test"):
            SVHN(root, split, download=True)

    def read() -> Listing:
        from scipy.io import loadmat

        stored = {part: loadmat(file) for part, file in files.items()}
        parts = {p: (m["X"].transpose(3, 0, 1, 2), m["y"].ravel() % 10) for p, m in stored.items()}
        return Listing.of_parts([str(digit) for digit in range(10)], parts)

    remedy = (
        "Get train_32x32.mat and test_32x32.mat from http://ufldl.stanford.edu/housenumbers/ "
        f"and put them in {root}."
    )
    download(root, list(files.values()), fetch, remedy)
    return Source(list(files.values()), read)
