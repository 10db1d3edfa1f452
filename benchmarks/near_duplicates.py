"""How many planted copies are found, and how many distinct images are joined.

python -m benchmarks.near_duplicates [--seed N] DATA...

DATA is a folder of photos in any layout, or the name of a standard data set.
"""

import argparse
import io
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from trainables.data.files import find_images
from trainables.data.image_io import WHITE, array_thumbnail, decode_with_thumbnail
from trainables.data.layouts import open_source
from trainables.data.near_duplicates import find_copies
from trainables.data.spec import DataSpec

PLANTED = 350  # photos that are copied, each in one way
Images = np.ndarray | Sequence[Path]


def resized(image: Image.Image, factor: float) -> Image.Image:
    return image.resize((round(image.width * factor), round(image.height * factor)))


def cropped(image: Image.Image, share: float, random: np.random.Generator) -> Image.Image:
    """Loses this share of each side's length."""
    left, top = random.uniform(0, share, 2)
    box = np.array([left, top, left + 1 - share, top + 1 - share]) * (image.size * 2)
    return image.resize(image.size, box=tuple(box))


def augmented(image: Image.Image, random: np.random.Generator) -> Image.Image:
    """Roboflow's usual steps, all at once."""
    image = cropped(image, random.uniform(0, 0.2), random).resize((min(image.size),) * 2)
    image = ImageOps.mirror(image) if random.random() < 0.5 else image
    angle = 90 * random.integers(4) + random.uniform(-15, 15)
    image = image.rotate(angle, Image.Resampling.BILINEAR)
    image = ImageEnhance.Color(image).enhance(random.uniform(0, 1.5))
    return ImageEnhance.Brightness(image).enhance(random.uniform(0.75, 1.25))


EDITS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "JPEG 40": lambda image: Image.open(saved(image, 40)),
    "halved": lambda image: resized(image, 0.5),
    "enlarged": lambda image: resized(image, 1.5),
    "15% brighter": lambda image: ImageEnhance.Brightness(image).enhance(1.15),
    "30% brighter": lambda image: ImageEnhance.Brightness(image).enhance(1.3),
    "mirrored": ImageOps.mirror,
    "smaller and brighter": lambda image: ImageEnhance.Brightness(resized(image, 0.75)).enhance(
        1.2
    ),
}


def saved(image: Image.Image, quality: int = 85) -> io.BytesIO:
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return file


def thumbnail(image: Image.Image | np.ndarray | Path) -> np.ndarray:
    if isinstance(image, np.ndarray):
        return array_thumbnail(image)
    file = io.BytesIO(image.read_bytes()) if isinstance(image, Path) else saved(image)
    return decode_with_thumbnail(file, (64, 64), 3, WHITE)[1]


def opened(image: np.ndarray | Path) -> Image.Image:
    photo = Image.open(image) if isinstance(image, Path) else Image.fromarray(image.squeeze())
    return photo.convert("RGB")


def search(thumbnails: Sequence[np.ndarray], ids: list[str] | None = None) -> np.ndarray:
    """All as one class, so that labels give no help."""
    count = len(thumbnails)
    return find_copies(np.array(thumbnails), ids or [""] * count, np.zeros(count, int))[0]


def as_it_comes(thumbnails: list[np.ndarray], ids: list[str] | None) -> str:
    started = time.process_time()
    sizes = np.bincount(search(thumbnails, ids))
    seconds, joined = time.process_time() - started, sizes[sizes > 1].sum()
    return (
        f"{len(thumbnails):,} images, {joined:,} joined ({joined / len(thumbnails):.2%}), "
        f"largest set {sizes.max()}, search {seconds:.1f} CPU s"
    )


def planted(images: Images, thumbnails: list[np.ndarray], rows: np.ndarray) -> str:
    names = np.resize(list(EDITS), len(rows))
    copies = [EDITS[name](opened(images[row])) for name, row in zip(names, rows, strict=True)]
    firsts = search(thumbnails + list(map(thumbnail, copies)))
    found = firsts[len(thumbnails) :] == firsts[rows]
    each = ", ".join(f"{name} {found[names == name].mean():.0%}" for name in EDITS)
    return f"{found.mean():.1%} of {len(rows)} planted copies found ({each})"


def roboflow(images: Images, rows: np.ndarray, random: np.random.Generator) -> str:
    """Three copies of each photo, among as many unrelated photos that share names in pairs."""
    copied, lone = np.array_split(rows, 2)
    photos = [augmented(opened(images[row]), random) for row in copied.repeat(3)]
    photos += [opened(images[row]) for row in lone]
    names = [f"a{n // 3}" for n in range(3 * len(copied))]
    names += [f"b{n // 2}" for n in range(len(lone))]
    ids = [f"{name}_jpg.rf.{random.bytes(16).hex()}.jpg" for name in names]
    firsts, end = search(list(map(thumbnail, photos)), ids), 3 * len(copied)
    together = np.ptp(firsts[:end].reshape(-1, 3), axis=1) == 0
    mistaken = np.bincount(firsts)[firsts[end:]] > 1
    return (
        f"Roboflow: {together.mean():.1%} of {len(copied)} photos kept with both copies, "
        f"{mistaken.mean():.1%} of {len(lone)} unrelated namesakes joined"
    )


def measure(data: str, seed: int) -> None:
    random, own = np.random.default_rng(seed), Path(data).is_dir()
    images = find_images([data]) if own else open_source(DataSpec(name=data)).read().images
    thumbnails = list(map(thumbnail, images))
    rows = random.permutation(len(images))[:PLANTED]
    print(f"{data}: {as_it_comes(thumbnails, list(map(str, images)) if own else None)}")
    print(f"  {planted(images, thumbnails, rows)}\n  {roboflow(images, rows, random)}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for each in arguments.data:
        measure(each, arguments.seed)
