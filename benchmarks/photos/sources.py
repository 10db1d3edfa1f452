"""The benchmark's public data sets: whose they are, how they are read and how they are scored."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from trainables.data.layouts import open_source
from trainables.data.miniplaces import miniplaces
from trainables.data.source import Listing, Part
from trainables.data.spec import DataSpec


@dataclass(frozen=True)
class Photo:
    file: Path
    label: str
    part: str = ""  # train or test; empty until it is split
    prefix: str = ""  # for its file's name, if that is not unique in its class

    @property
    def id(self) -> str:
        """Its path inside a set's folder."""
        return Path(self.part, self.label, self.prefix + self.file.name).as_posix()


def class_folders(folder: Path, prefix: str = "") -> list[Photo]:
    files = sorted(folder.glob("*/*.jpg"))
    return [Photo(file, file.parent.name, prefix=prefix) for file in files]


def listed(listing: Listing, test: Part) -> list[Photo]:
    names = [name.replace("/", "-") for name in listing.classes]
    rows = zip(listing.images, listing.labels, listing.parts, strict=True)
    return [
        Photo(file, names[label], "test" if part == test else "train") for file, label, part in rows
    ]


def nails(export: Path) -> list[Photo]:
    return listed(open_source(DataSpec(path=str(export))).read(), Part.TEST)


def places(folder: Path) -> list[Photo]:
    """Every fifth class, with its first 30 train and 10 val images."""
    photos = listed(miniplaces(folder.parent).read(), Part.VALIDATION)
    classes = sorted({photo.label for photo in photos})[::5]
    seen, kept = Counter(), []
    for photo in photos:
        seen[photo.label, photo.part] += 1
        most = 30 if photo.part == "train" else 10
        if photo.label in classes and seen[photo.label, photo.part] <= most:
            kept.append(photo)
    return kept


def elpv(checkout: Path) -> list[Photo]:
    """The classes are the four probabilities of a defect: 0, 33, 67 and 100%."""
    data = checkout / "src/elpv_dataset/data"
    rows = map(str.split, (data / "labels.csv").read_text().splitlines())
    return [Photo(data / file, f"defect-{100 * float(level):.0f}") for file, level, *_ in rows]


def brain_mri(checkout: Path) -> list[Photo]:
    """Its two parts are pooled, to be split anew."""
    return class_folders(checkout / "Training", "a-") + class_folders(checkout / "Testing", "b-")


@dataclass(frozen=True)
class PhotoSet:
    read: Callable[[Path], list[Photo]]
    origin: str  # the folder that `read` takes, with its credit and licence
    # Choices in `sweep` may rest on the tuning sets only. An extra set counts in no mean.
    role: Literal["tuning", "held-out", "extra"]
    metric: Literal["accuracy", "balanced_accuracy"] = "accuracy"
    capped: bool = False  # cut down, to keep the benchmark short
    random_split: bool = False  # with no regard for near-duplicates


SETS = {
    "trashnet": PhotoSet(
        class_folders,
        "dataset-resized/, from the zip in github.com/garythung/trashnet. Thung and Yang; MIT.",
        "tuning",
    ),
    "nails": PhotoSet(
        nails,
        "The multi-label export of universe.roboflow.com/nail-acf3b/nail-disease-prediction, "
        "version 1. By a Roboflow user; CC BY 4.0.",
        "tuning",
        capped=True,
    ),
    "places": PhotoSet(
        places,
        "miniplaces/, as `sweep` reads it, from github.com/CSAILVision/miniplaces. "
        "Zhou et al.; for non-commercial research.",
        "tuning",
    ),
    "elpv": PhotoSet(
        elpv,
        "A checkout of github.com/zae-bayern/elpv-dataset. Buerhop-Lutz, Deitsch et al.; "
        "CC BY-NC-SA 4.0.",
        "held-out",
        "balanced_accuracy",
        capped=True,
    ),
    "brain-mri": PhotoSet(
        brain_mri,
        "A checkout of github.com/SartajBhuvaji/Brain-Tumor-Classification-DataSet. "
        "Bhuvaji et al.; the repository states no licence.",
        "held-out",
        capped=True,
    ),
    "flowers": PhotoSet(
        class_folders,
        "flower_photos/, from TensorFlow's tutorials. By the photographers in its LICENSE.txt; "
        "CC BY 2.0.",
        "held-out",
        capped=True,
    ),
    "trashnet-random": PhotoSet(class_folders, "As trashnet.", "extra", random_split=True),
}
