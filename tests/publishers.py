"""Writing tiny data sets in their publishers' formats."""

import struct

import numpy as np
from PIL import Image
from scipy.io import savemat

from tests.studies import patterns


def _part(count, seed, size=32, channels=3, classes=10):
    labels = np.arange(count) % classes
    return patterns(labels, size, channels, seed), labels


def cifar10_binary(root):
    folder = root / "cifar-10-batches-bin"
    folder.mkdir()
    names = [f"data_batch_{number}" for number in range(1, 6)] + ["test_batch"]
    parts = [_part(20, seed) for seed in range(6)]
    for name, (images, labels) in zip(names, parts, strict=True):
        records = np.column_stack([labels, images.transpose(0, 3, 1, 2).reshape(20, -1)])
        (folder / f"{name}.bin").write_bytes(records.astype(np.uint8).tobytes())
    return parts


def mnist(root, kind="MNIST"):
    folder = root / kind / "raw"
    folder.mkdir(parents=True)
    parts = [_part(100, 0, 28, 1), _part(20, 1, 28, 1)]
    for name, (images, labels) in zip(("train", "t10k"), parts, strict=True):
        header = struct.pack(">4i", 2051, len(images), 28, 28)
        (folder / f"{name}-images-idx3-ubyte").write_bytes(header + images.tobytes())
        header = struct.pack(">2i", 2049, len(labels))
        (folder / f"{name}-labels-idx1-ubyte").write_bytes(header + bytes(labels.tolist()))
    return parts


def fashion_mnist(root):
    return mnist(root, "FashionMNIST")


def svhn(root):
    parts = [_part(100, 0), _part(20, 1)]
    for name, (images, labels) in zip(("train", "test"), parts, strict=True):
        stored = np.where(labels == 0, 10, labels)[:, None]
        savemat(root / f"{name}_32x32.mat", {"X": images.transpose(1, 2, 3, 0), "y": stored})
    return parts


def miniplaces(root):
    folder = root / "miniplaces"
    parts = [_part(70, 0, classes=7), _part(14, 1, classes=7)]
    for name, (images, labels) in zip(("train", "val"), parts, strict=True):
        (folder / name).mkdir(parents=True)
        for number, image in enumerate(images):
            Image.fromarray(image).save(folder / name / f"{number}.png")
        lines = [f"{name}/{number}.png {label}\n" for number, label in enumerate(labels)]
        (folder / f"{name}.txt").write_text("".join(lines))
    (folder / "categories.txt").write_text("".join(f"/s/scene/{n} {n}\n" for n in range(7)))
    return parts


def voc(root, year=2006):
    """Returns the labels: an image has a cat, a dog or both, and each part one difficult cat."""
    folder = root / "VOCdevkit" / f"VOC{year}"
    lists = folder / ("ImageSets" if year == 2006 else "ImageSets/Main")
    pictures = folder / ("PNGImages" if year == 2006 else "JPEGImages")
    lists.mkdir(parents=True)
    pictures.mkdir()
    labels = np.array([[1, 0], [0, 1], [1, 1]] * 3)
    labels[-1, 0] = -1
    for seed, split in enumerate(("train", "val", "test")):
        ids = [f"0{seed}{number:04d}" for number in range(9)]
        for name, image in zip(ids, _part(9, seed, classes=3)[0], strict=True):
            Image.fromarray(image).save(pictures / f"{name}.{'png' if year == 2006 else 'jpg'}")
        for name, column in zip(("cat", "dog"), labels.T, strict=True):
            marks = [{1: " 1", 0: "-1", -1: " 0"}[label] for label in column]
            text = "".join(f"{each} {mark}\r\n" for each, mark in zip(ids, marks, strict=True))
            (lists / f"{name}_{split}.txt").write_bytes(text.encode())
    for split in ("trainval", "test"):
        (lists / f"{split}.txt").touch()
    return np.tile(labels, (3, 1))
