"""The trial that devices are timed on: the default MetENet at batch 128, on 32×32 colour noise."""

from pathlib import Path

import numpy as np

from trainables import cache
from trainables.data.dataset import write_index
from trainables.data.image_io import WHITE
from trainables.data.source import Listing
from trainables.jobs import TrainJob
from trainables.models.catalogue import MetENetOptions
from trainables.training.recipe import Recipe

MODEL = MetENetOptions(name="metenet")
BATCH = 128
_IMAGES, _CLASSES = 2560, 10


def reference_trial(steps: int, epochs: int, validated: bool = False) -> TrainJob:
    """`steps` is per epoch. The same images come round again as often as that takes."""
    entry = f"images/{cache.key('noise', _IMAGES, _CLASSES)}"
    cache.ensure(entry, _write_noise)
    rows = np.arange(steps * BATCH) % _IMAGES
    validation = rows[: len(rows) // 4 if validated else 0]  # as with five folds
    recipe = Recipe(epochs=epochs, batch_size=BATCH, flip=True)
    return TrainJob(entry, {}, MODEL, recipe, "accuracy", 0, 0, rows, validation, epochs)


def _write_noise(folder: Path) -> None:
    """Brighter in some classes than in others, so that there is something to learn."""
    rows = np.arange(_IMAGES)
    labels = rows % _CLASSES
    noise = np.random.default_rng(0).integers(0, 200, (_IMAGES, 32, 32, 3))
    images = (noise + 5 * labels[:, None, None, None]).astype(np.uint8)
    np.save(folder / "images.npy", images)
    listing = Listing(images, labels, list(map(str, range(_CLASSES))), list(map(str, rows)))
    write_index(folder, listing, WHITE, rows.astype(np.uint64), rows.astype(np.uint64))
