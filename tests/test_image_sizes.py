"""Oblong sizes and padding, from decoding to the exported winner."""

from pathlib import Path

import numpy as np
import onnx
import pytest
import yaml
from PIL import Image

from orchestrator import api
from tests import inline
from tests.studies import patterns, write_study
from trainables.data.image_io import conform_array
from trainables.data.loading import load_dataset
from trainables.data.spec import DataSpec
from trainables.serving import Served


def write_squares(folder, count=40, seed=0):
    """Images of 12×12 in two classes. Returns their pixels, in the order of their files."""
    labels = np.arange(count) * 2 // count
    images = patterns(labels, seed=seed)
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        Path(folder, "ab"[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(Path(folder, "ab"[label], f"{number:02}.png"))
    return images


def with_borders(images):
    return np.pad(images, [(0, 0), (0, 0), (4, 4), (0, 0)])


@pytest.mark.parametrize(
    ("image", "rows", "columns"),
    [((10, 40), (3, 7), (0, 16)), ((40, 16), (0, 10), (6, 10)), ((1, 900), (4, 5), (0, 16))],
)
def test_padding_keeps_the_aspect_ratio(image, rows, columns):
    expected = np.zeros((10, 16, 1), np.uint8)
    expected[slice(*rows), slice(*columns)] = 200
    padded = conform_array(np.full((*image, 3), 200, np.uint8), (10, 16), 1, "pad")
    assert np.array_equal(padded, expected)


@pytest.mark.parametrize("path", ["photos", "images.npz"])
def test_padding_changes_the_pixels_but_not_what_recognises_an_image(workspace, path):
    images = write_squares("photos")
    np.savez("images.npz", images=images, labels=np.arange(40) // 20)
    squashed, padded = (
        load_dataset(DataSpec(path=path, size=(12, 20), resize=each)) for each in ("squash", "pad")
    )
    assert np.array_equal(padded.images, with_borders(images))
    assert np.array_equal(squashed.images[0], Image.fromarray(images[0]).resize((20, 12)))
    assert padded.fingerprint != squashed.fingerprint
    for name in ("thumbnails", "checksums", "copies"):
        assert np.array_equal(getattr(padded, name), getattr(squashed, name))


def test_a_winner_pads_new_images(jobs, workspace, cli):
    write_squares("photos")
    new = write_squares("new", 10, seed=5)
    data = {"path": "photos", "size": [12, 20], "resize": "pad"}
    (sweep,) = api.run(write_study(data=data), candidates=1).sweeps
    inline.publish(workspace)
    winner = api.load_winner("tiny")
    expected = winner.probabilities(with_borders(new))
    assert np.array_equal(Served(winner).predict(new), expected)
    assert [each.confidence for each in winner.predict("new")] == pytest.approx(expected.max(1))

    # Only equal pixels show that these are the sweep's test images.
    evaluation = api.evaluate("tiny", "photos")
    assert evaluation.from_test_set == evaluation.images == sweep.images.test

    cli("export", "tiny", "--out", "tiny.onnx")
    facts = {each.key: each.value for each in onnx.load("tiny.onnx").metadata_props}
    assert facts["resize"] == "pad"
    assert "centred on black" in facts["input"]


def test_init_writes_both_keys(workspace, cli):
    write_squares("photos")
    cli("init", "photos", "--set", "data.size=[12, 20]", "--set", "data.resize=pad")
    data = yaml.safe_load(Path("photos.yaml").read_text())["data"]
    assert (data["size"], data["resize"]) == ([12, 20], "pad")


@pytest.mark.parametrize(
    ("keys", "says"),
    [
        ({"size": [12, 2000]}, "with sides of 4 to 1024 (got [12, 2000])"),
        ({"size": [12, 20, 3]}, "data.size: should be a whole number or [height, width]"),
        ({"resize": "pads"}, "Did you mean 'pad'"),
    ],
)
def test_mistakes_are_named(workspace, cli, keys, says):
    assert says in cli("run", write_study(data=keys), status=2).stderr
