"""Lay out a public data set as FOLDER/NAME/{train,test}/CLASS/file.

    python -m benchmarks.photos.sets FOLDER NAME SOURCE

The split is the one that `sweep` makes: the data's own test part or else 20%, with near-duplicates
on one side. Files are copied as they are. SOURCE is, for each NAME:
"""

import argparse
import os
import shutil
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn.model_selection import train_test_split

from benchmarks.photos.sources import SETS, Photo, PhotoSet
from trainables.data.dataset import Dataset
from trainables.data.groups import groups_of
from trainables.data.loading import load_dataset
from trainables.data.spec import DataSpec
from trainables.data.splits import DEFAULT_TEST_SHARE, TEST, UNUSED, make_split

CAPS = {"train": 900, "test": 400}


def write(photos: list[Photo], folder: Path) -> None:
    for photo in photos:
        (folder / photo.id).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(photo.file, folder / photo.id)


def as_sweep_reads(photos: list[Photo]) -> tuple[Dataset, DataSpec]:
    with tempfile.TemporaryDirectory() as folder:
        write(photos, Path(folder))
        spec = DataSpec(path=folder)
        return load_dataset(spec), spec


def split_by_sweep(photos: list[Photo]) -> list[Photo]:
    """Without those that `sweep` leaves out: leaked test images, and copies with two labels."""
    dataset, spec = as_sweep_reads(photos)
    fold_of = dict(zip(dataset.ids, make_split(dataset, spec).fold_ids, strict=True))
    return [
        replace(photo, part="test" if fold_of[photo.id] == TEST else "train")
        for photo in photos
        if fold_of[photo.id] != UNUSED
    ]


def sample(photos: list[Photo], count: int) -> list[Photo]:
    """A seeded, stratified subset."""
    if len(photos) <= count:
        return photos
    labels = [photo.label for photo in photos]
    return train_test_split(photos, train_size=count, stratify=labels, random_state=0)[0]


def split_at_random(photos: list[Photo]) -> list[Photo]:
    test = set(sample(photos, round(DEFAULT_TEST_SHARE * len(photos))))
    return [replace(photo, part="test" if photo in test else "train") for photo in photos]


def capped(photos: list[Photo]) -> list[Photo]:
    parts = {part: [photo for photo in photos if photo.part == part] for part in CAPS}
    return [photo for part, most in CAPS.items() for photo in sample(parts[part], most)]


def split(photos: list[Photo], photo_set: PhotoSet) -> list[Photo]:
    if photo_set.random_split:
        return split_at_random(photos)
    photos = split_by_sweep(photos)
    if photo_set.capped:
        photos = capped(photos)
    # What counts as a near-duplicate depends on the other images, so a subset may show new ones.
    while len(kept := split_by_sweep(photos)) < len(photos):
        photos = kept
    return photos


def leaks(photos: list[Photo]) -> int:
    """How many test images have a duplicate or near-duplicate among the training images."""
    dataset, _ = as_sweep_reads(photos)
    groups, tested = groups_of(dataset), np.char.startswith(dataset.ids, "test/")
    return int(np.isin(groups[tested], groups[~tested]).sum())


def lay_out(name: str, source: Path, folder: Path) -> None:
    if not (found := SETS[name].read(source)):
        raise SystemExit(f"{source} has no images of {name}. It should be: {SETS[name].origin}")
    photos = split(found, SETS[name])
    write(photos, folder)
    counts = Counter(photo.part for photo in photos)
    print(
        f"{name}: {counts['train']:,} train and {counts['test']:,} test images of {len(found):,}; "
        f"{leaks(photos)} test image(s) have a near-duplicate in train"
    )


if __name__ == "__main__":
    origins = "".join(f"\n{name}\n    {each.origin}" for name, each in SETS.items())
    parser = argparse.ArgumentParser(
        description=__doc__ + origins, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("name", choices=SETS)
    parser.add_argument("source", type=Path)
    arguments = parser.parse_args()
    if (target := arguments.folder / arguments.name).exists():
        parser.error(f"{target} exists already")
    with tempfile.TemporaryDirectory() as cache:
        os.environ["SWEEP_CACHE"] = cache
        lay_out(arguments.name, arguments.source.resolve(), target)
