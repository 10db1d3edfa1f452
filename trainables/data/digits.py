"""scikit-learn's bundled 8×8 digits."""

from pathlib import Path

import numpy as np

from trainables.data.source import Listing, Source


def digits(root: Path) -> Source:
    return Source([], _read)


def _read() -> Listing:
    from sklearn.datasets import load_digits

    bunch = load_digits()
    images = np.round(bunch.images * (255 / 16)).astype(np.uint8)[..., None]
    ids = [str(number) for number in range(len(images))]
    return Listing(images, bunch.target, [str(digit) for digit in range(10)], ids)
