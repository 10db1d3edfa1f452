"""How many test images are left out as recrops, and how many planted crops are found.

    python -m benchmarks.recrops [--backbone NAME] [--size PIXELS] SET_FOLDER...

The folders are those of `python -m benchmarks.photos.sets`. Sweeps compare images by the `multi`
layer, and the penultimate one is shown beside it.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from benchmarks.near_duplicates import cropped, opened
from benchmarks.photos import layout
from trainables import cache
from trainables.data.dataset import Shape
from trainables.features.network import Backbone
from trainables.features.recrops import find_recrops
from trainables.models.catalogue import FeatureOptions
from trainables.models.classifier import Classifier

TRAIN, TEST, PLANTED = 600, 200, 40  # images at most
KEPT = (0.9, 0.8, 0.7)  # of each side


@torch.no_grad()
def features(model: Classifier, images: list[Image.Image], side: int) -> dict[str, np.ndarray]:
    pixels = torch.from_numpy(np.stack([image.resize((side, side)) for image in images]))
    batches = [model.network(model.prepare(each), with_earlier=True) for each in pixels.split(8)]
    layers = ("multi", "penultimate")
    return {layer: torch.cat([batch[layer] for batch in batches]).numpy() for layer in layers}


def measure(folder: Path, model: Classifier, side: int) -> None:
    random = np.random.default_rng(0)
    train, test = (
        [opened(file) for file in random.permutation(layout.images(folder, part))[:most]]
        for part, most in (("train", TRAIN), ("test", TEST))
    )
    crops = [cropped(image, 1 - kept, random) for kept in KEPT for image in train[:PLANTED]]
    known, others = features(model, train, side), features(model, test + crops, side)
    for layer in known:
        left_out, found = np.split(find_recrops(known[layer], others[layer]), [len(test)])
        shares = ", ".join(f"{each:.0%}" for each in found.reshape(len(KEPT), -1).mean(1))
        print(f"{folder.name}, {layer}: {left_out.sum()} of {len(test)} left out; found {shares}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--backbone", default="resnet18")
    parser.add_argument("--size", type=int, default=224)
    given = parser.parse_args()
    options = FeatureOptions(name="features", backbone=given.backbone, input_size=given.size)
    assets = {role: cache.path(entry) for role, entry in options.fetch_assets().items()}
    backbone = Backbone(options, Shape(3, 2, (given.size, given.size)), assets)
    for each in given.folders:
        measure(each, Classifier(backbone, 3).eval(), given.size)
