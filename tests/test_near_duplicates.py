"""Copies of one photo are found, and look-alikes are not taken for copies."""

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps
from sklearn.datasets import load_digits

from trainables.data import near_duplicates, similarity
from trainables.data.loading import Fit, load_dataset
from trainables.data.near_duplicates import copies_of, find_copies
from trainables.data.spec import DataSpec
from trainables.features.recrops import find_recrops

EDITS = {
    "saved": lambda image: image,
    "halved": lambda image: image.reduce(2),
    "brighter": lambda image: ImageEnhance.Brightness(image).enhance(1.25),
    "mirrored": ImageOps.mirror,
    "grey": lambda image: image.convert("L"),
}


def photo(seed, side=64):
    coarse = np.random.default_rng(seed).integers(0, 230, (9, 9, 3), np.uint8)
    return Image.fromarray(coarse).resize((side, side))


def augmented(seed, turn):
    image = photo(seed).crop((2 * turn, 4, 56 + 2 * turn, 60)).rotate(80 * turn + 20)
    return ImageOps.mirror(image) if turn % 2 else image


def load(folder, images, fit=Fit(), **spec):
    for name, image in images.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        image.save(folder / name, quality=60)
    return load_dataset(DataSpec(path=str(folder), **spec), fit=fit)


def sets(dataset):
    firsts = np.flatnonzero(np.bincount(dataset.copies) > 1)
    return {frozenset(dataset.ids[dataset.copies == first].tolist()) for first in firsts}


def search(thumbnails):
    count = len(thumbnails)
    return find_copies(np.uint8(thumbnails), [""] * count, np.zeros(count, int))[0]


def thumbnails(count):
    return np.array([photo(seed, 32).convert("L") for seed in range(count)])


@pytest.mark.parametrize("count", [2, 30])
def test_edited_copies_point_to_the_first_of_them(tmp_path, count):
    images = {
        f"a/{seed:02}-{name}.jpg": edit(photo(seed))
        for seed in range(count)
        for name, edit in EDITS.items()
    }
    assert load(tmp_path, images).copies.tolist() == [row // 5 * 5 for row in range(5 * count)]


def test_many_copies_of_one_photo_are_one_set(tmp_path):
    brighten = ImageEnhance.Brightness(photo(99)).enhance
    copies = {f"a/copy{n}.jpg": brighten(0.6 + n / 100).resize((40 + n, 64)) for n in range(80)}
    others = {f"a/{seed}.jpg": photo(seed) for seed in range(20)}
    assert sets(load(tmp_path, copies | others)) == {frozenset(copies)}


def test_many_noisy_copies_are_one_set():
    originals = thumbnails(30)
    copies = originals[0] + np.random.default_rng(0).normal(0, 12, (40, 32, 32))
    assert search([*originals, *copies.clip(0, 255)]).tolist() == [*range(30), *[0] * 40]


def test_blank_images_and_a_lone_one_are_no_copies(tmp_path):
    blanks = {f"a/{n}.png": Image.new("L", (20, 20), 60 * n) for n in range(4)}
    assert sets(load(tmp_path / "blank", blanks)) == set()
    assert load(tmp_path / "lone", {"a/1.png": photo(0)}).copies.tolist() == [0]


@pytest.mark.parametrize("fit", [Fit((8, 8)), Fit((200, 200), 1), Fit(largest=224)])
def test_the_size_changes_nothing_and_starts_no_second_search(tmp_path, monkeypatch, fit):
    images = {f"a/{n}.jpg": photo(n // 2, 300 + 150 * n) for n in range(4)}
    usual = load(tmp_path, images)
    monkeypatch.setattr(near_duplicates, "find_copies", lambda *_: pytest.fail("searched again"))
    other = load(tmp_path, {}, fit)
    assert other.images.shape != usual.images.shape
    assert np.array_equal(other.thumbnails, usual.thumbnails)
    assert other.copies.tolist() == [0, 0, 2, 2]


def test_arrays_are_searched_whatever_their_white(tmp_path):
    images = thumbnails(6).astype(np.uint16) * 4
    images = np.concatenate([images, images[:2] // 2 + 50])
    images[-1, 3, 3] = 65535
    np.savez(tmp_path / "a.npz", images=images, labels=np.arange(8) % 2)
    for fit in Fit(), Fit(white=65535):
        dataset = load_dataset(DataSpec(path=str(tmp_path / "a.npz")), fit=fit)
        assert dataset.copies.tolist() == [0, 1, 2, 3, 4, 5, 0, 1]


def test_handwritten_digits_stay_apart_and_published_ones_are_not_searched(tmp_path):
    digits = load_digits()
    np.savez(tmp_path / "a.npz", images=digits.images / 16, labels=digits.target)
    sizes = np.bincount(load_dataset(DataSpec(path=str(tmp_path / "a.npz"))).copies)
    assert sizes[sizes > 1].sum() < 0.02 * len(digits.target)
    published = load_dataset(DataSpec(name="digits"))
    assert published.thumbnails is None
    assert np.array_equal(published.copies, np.arange(len(digits.target)))
    new = load_dataset(DataSpec(path=str(tmp_path / "a.npz")))
    assert copies_of(new, published, np.arange(50))[:50].all()


def test_a_slow_change_is_not_chained_into_one_set():
    ends = thumbnails(11).astype(float)
    steps = np.concatenate([np.linspace(ends[n], ends[n + 1], 20) for n in range(10)])
    assert np.bincount(search(steps)).max() < 30


def test_a_class_under_a_fixed_camera_is_not_one_set(tmp_path):
    labels = np.arange(40) % 2
    noise = np.random.default_rng(0).integers(0, 9, (40, 32, 32), np.uint8)
    np.savez(tmp_path / "a.npz", images=thumbnails(2)[labels] + noise, labels=labels)
    dataset = load_dataset(DataSpec(path=str(tmp_path / "a.npz")))
    assert sets(dataset) == set()
    assert "40 images look almost the same" in dataset.notes[0]


def test_the_search_by_cells_finds_copies_without_comparing_all_pairs(monkeypatch):
    monkeypatch.setattr(similarity, "_ALL_PAIRS", 1000)
    monkeypatch.setattr(similarity, "_CELL", 50)
    originals = thumbnails(1500)
    images = np.concatenate([originals, originals[:500, :, ::-1] // 2, originals[[7] * 2500]])
    assert search(images).tolist() == [*range(1500), *range(500), *[7] * 2500]


@pytest.mark.parametrize("count", [3, 15])
def test_roboflow_copies_are_joined_but_unrelated_namesakes_are_not(tmp_path, count):
    families = [
        {f"a/img{seed}_jpg.rf.{turn:032x}.jpg": augmented(seed, turn) for turn in range(3)}
        for seed in range(count)
    ]
    images = {name: image for family in families for name, image in family.items()}
    images |= {f"a/image_jpg.rf.{seed:032x}.jpg": photo(seed) for seed in range(100, 130)}
    images |= {f"a/1_jpg.rf.{seed:032x}.jpg": photo(seed) for seed in (200, 201)}
    images[f"a/img0_jpg.rf.{'f' * 32}.jpg"] = photo(300)
    assert sets(load(tmp_path, images)) == set(map(frozenset, families))


@pytest.mark.parametrize("is_augmented", [True, False])
def test_an_unrecognisable_copy_is_joined_only_in_an_augmented_export(tmp_path, is_augmented):
    images = {
        f"a/{n}_jpg.rf.{turn:032x}.jpg": augmented(n if is_augmented else 10 * n + turn, turn)
        for n in range(15)
        for turn in range(3)
    }
    images[f"a/0_jpg.rf.{0:032x}.jpg"] = photo(999)
    assert [len(each) for each in sets(load(tmp_path, images))] == [3] * 15 * is_augmented


def test_new_images_are_matched_with_the_given_rows_only(tmp_path):
    images = {f"b/{seed}.png": photo(seed) for seed in range(4)}
    old = load(tmp_path / "old", images | {f"b/x_jpg.rf.{0:032x}.jpg": augmented(9, 0)}, size=16)
    images = {
        "a/fresh.jpg": photo(50),
        "a/given.jpg": EDITS["brighter"](photo(1, 90)),
        "a/not given.jpg": photo(2),
        f"b/x_jpg.rf.{1:032x}.jpg": augmented(9, 1),
    }
    new = load(tmp_path / "new", images, size=48)
    assert copies_of(new, old, np.array([0, 1, 4])).tolist() == [False, True, False, True]


def test_recrops_are_told_from_other_images_of_the_class():
    random = np.random.default_rng(0)
    features = 3 * random.normal(size=(4, 256))[np.arange(400) % 4] + random.normal(size=(400, 256))
    development, fresh = features[:300], features[300:]
    recrops = development[:20] + 0.4 * random.normal(size=(20, 256))
    found = find_recrops(development, np.concatenate([recrops, fresh]))
    assert found.tolist() == [True] * 20 + [False] * 100


@pytest.mark.parametrize(("development", "test"), [(5, 3), (50, 0), (50, 3)])
def test_too_few_or_constant_features_give_no_recrops(development, test):
    assert find_recrops(np.ones((development, 8)), np.ones((test, 8))).tolist() == [False] * test
