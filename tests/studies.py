"""Tiny studies and images for tests."""

from pathlib import Path

import numpy as np
from PIL import Image

from orchestrator.study.files import dump_yaml
from orchestrator.study.merging import merge
from trainables import cache
from trainables.data.dataset import Shape
from trainables.models import weights

TINY = {
    "data": {"name": "digits", "limit": 300, "folds": 3},
    "model": {"name": "metenet", "blocks": 1, "filters": 4, "hidden": 64, "dropout": 0.1},
    "train": {"epochs": 3, "batch_size": 32, "lr": {"low": 1e-3, "high": 3e-2, "log": True}},
    "search": {"candidates": 4},
}


def write_study(name="tiny", folder=Path(), **layer):
    """TINY with these sections merged over it."""
    file = folder / f"{name}.yaml"
    file.write_text(dump_yaml(merge(TINY, layer)), encoding="utf-8")
    return str(file)


def patterns(labels, size=12, channels=3, seed=0, noise=40):
    """uint8 (N, size, size, channels) images: a fixed pattern per class, under noise."""
    templates = np.random.default_rng(0).uniform(60, 195, (max(labels) + 1, size, size, channels))
    grain = np.random.default_rng(seed + 1).normal(0, noise, (len(labels), size, size, channels))
    return (templates[labels] + grain).clip(0, 255).astype(np.uint8)


def write_arrays(name="images.npz", count=90, classes=3, **arrays):
    labels = np.arange(count) % classes
    np.savez(name, **{"images": patterns(labels), "labels": labels} | arrays)
    return name


def write_photos(folder, count=60, classes=("ant", "bee"), seed=0, size=12):
    labels = np.arange(count) % len(classes)
    for number, image in enumerate(patterns(labels, size, seed=seed)):
        file = Path(folder, classes[labels[number]], f"{seed}-{number}.png")
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(file)
    return str(folder)


def invent_weights(name):
    """Put random weights in the cache, in place of a download."""
    from safetensors.torch import save_file

    from trainables.models.reference import create

    def fill(folder):
        network = create(weights.source_of(name), Shape(3, 2, (64, 64)), "native", True)
        state = {key: value.contiguous() for key, value in network.state_dict().items()}
        save_file(state, folder / weights.FILE)

    cache.ensure(f"weights/{cache.key(weights.source_of(name))}", fill)
    return name


def write_model(forward="pass", top=""):
    """A user's linear model, whose `forward` first runs these statements while it trains."""
    Path("net.py").write_text(f"""
import os, time, torch
from pathlib import Path
{top}

class Net(torch.nn.Linear):
    def forward(self, images):
        if self.training:
            {forward}
        return super().forward(images.flatten(1))

def build(channels, classes, size, option=0):
    net = Net(channels * size[0] * size[1], classes)
    net.option = option
    return net
""")
    return "net.py:build"
