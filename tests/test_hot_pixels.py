"""A sensor's defects do not set the scale of 16-bit images, and real bright content does."""

import numpy as np
import pytest
from PIL import Image

from trainables.data.loading import load_dataset
from trainables.data.spec import DataSpec

ALL = np.arange(40)


@pytest.fixture(params=["files", "arrays"])
def load(request, tmp_path):
    def files(images):
        (tmp_path / "p/a").mkdir(parents=True)
        for row, image in enumerate(images):
            Image.fromarray(image).save(tmp_path / f"p/a/{row:02}.png")
        return load_dataset(DataSpec(path=str(tmp_path / "p")))

    def arrays(images):
        np.savez(tmp_path / "a.npz", images=images, labels=ALL % 2)
        return load_dataset(DataSpec(path=str(tmp_path / "a.npz")))

    return files if request.param == "files" else arrays


def noise(white=1023):
    return np.random.default_rng(0).integers(0, white + 1, (40, 24, 24), np.uint16)


def assert_scaled(dataset, images, white):
    assert dataset.white == white
    expected = np.minimum(images, white) * (255 / white)
    assert np.abs(dataset.images[..., 0] - expected).max() < 0.51


@pytest.mark.parametrize(
    ("white", "where", "value", "count"),
    [
        (1023, np.s_[0, 0, 0], 65535, 1),
        (1023, np.s_[3, 5, 5], 30000, 1),
        (1023, np.s_[0, 4:6, 4:6], 4095, 1),
        (16383, np.s_[:3, 9, 9], 65535, 3),
        (255, np.s_[:, [2, 9, 17], [20, 3, 11]], 40000, 40),
        (4095, np.s_[:, :, 7], 65535, 40),
        (1023, np.s_[ALL, ALL % 24, ALL % 7], 65520, 40),
    ],
    ids=["one", "unsaturated", "cluster", "14 bits", "pattern", "column", "wandering"],
)
def test_hot_pixels_are_clipped_and_named(load, white, where, value, count):
    images = noise(white)
    images[where] = value
    dataset = load(images)
    assert_scaled(dataset, images, white)
    assert f"hot pixels in {count} image(s)" in dataset.notes[0]


def star(images):
    squares = (np.arange(24) - 11) ** 2
    images[0] += (60000 * np.exp(-(squares[:, None] + squares))).astype(np.uint16)


def saturated_spot(images):
    images[0, 4:7, 4:7] = 65535


def points_of_light(images):
    images[ALL, ALL % 24, ALL % 7] = 20000 + 1000 * ALL


def slightly_brighter(images):
    images[0, 0, 0] = 1100


@pytest.mark.parametrize(
    ("add", "white"),
    [(star, 65535), (saturated_spot, 65535), (points_of_light, 65535), (slightly_brighter, 4095)],
)
def test_real_bright_content_keeps_its_range(load, add, white):
    add(images := noise())
    dataset = load(images)
    assert_scaled(dataset, images, white)
    assert "hot" not in "".join(dataset.notes)
