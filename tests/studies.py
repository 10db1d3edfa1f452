"""Tiny studies and images for tests."""

from pathlib import Path

import numpy as np

from orchestrator.study.files import dump_yaml
from orchestrator.study.merging import merge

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
