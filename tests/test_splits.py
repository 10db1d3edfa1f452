import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainables.data.dataset import Dataset
from trainables.data.groups import name_digests, public_ids
from trainables.data.spec import DataSpec
from trainables.data.splits import TEST, TRAIN_ONLY, UNUSED, make_split
from trainables.errors import InputError
from trainables.evidence import open_arrays, save_arrays


def dataset(labels, **given):
    labels = np.asarray(labels)
    count, classes = len(labels), labels.shape[1] if labels.ndim == 2 else labels.max() + 1
    usual = {
        "classes": tuple(f"class {number}" for number in range(classes)),
        "ids": np.arange(count).astype(str),
        "digests": np.arange(count),
        "checksums": None,
        "parts": np.zeros(count, np.int8),
        "groups": np.full(count, ""),
        "copies": np.arange(count),
    }
    return Dataset(
        entry="", images=None, labels=labels, fingerprint="", notes=(), white=0, **usual | given
    )


def split(data, earlier=None, **spec):
    return make_split(data, DataSpec(path="here", **spec), earlier)


TEN = dataset(np.arange(6000) % 10)


def test_shares_are_exact_and_stratified():
    made = split(TEN, test=0.2, folds=1, validation=0.1, limit=3000)
    for rows, each in ((made.train(0), 210), (made.validation(0), 30), (made.test, 60)):
        assert np.bincount(TEN.labels[rows]).tolist() == [each] * 10


def test_the_test_set_ignores_the_folds_but_not_the_seed():
    tests = [split(TEN, **spec).test.tolist() for spec in ({"folds": 1}, {}, {"seed": 1})]
    assert tests[0] == tests[1] != tests[2]


@given(st.integers(0, 2**32), st.integers(1, 5), st.integers(1, 8))
def test_groups_and_duplicates_stay_in_one_fold(seed, folds, size):
    random = np.random.default_rng(seed)
    groups = np.where(random.random(600) < 0.8, (random.permutation(600) // size).astype(str), "")
    digests = np.arange(600)
    digests[:20] = random.integers(600, size=20)
    copies = np.arange(600)
    copies[-5:] = random.integers(560, size=5)
    labels = random.integers(3, size=600)[digests]
    data = dataset(labels, groups=groups, digests=digests, copies=copies)
    made = split(data, folds=folds, seed=seed)

    assert (made.fold_ids != UNUSED).all()
    assert abs(len(made.test) - 120) <= 30
    for keys, rows in ((groups, groups != ""), (digests, slice(None)), (copies, slice(None))):
        assert len(set(zip(keys[rows], made.fold_ids[rows], strict=True))) == len(set(keys[rows]))


def test_grouped_splits_are_the_same_at_any_image_size():
    groups = (np.arange(500) // 5).astype(str)
    sizes = [
        dataset(np.arange(500) % 2, groups=groups, digests=np.arange(500) * s) for s in (1, -1)
    ]
    assert split(sizes[0]).fold_ids.tolist() == split(sizes[1]).fold_ids.tolist()


def test_duplicates_across_the_users_own_split_leave_the_test_score():
    digests = np.arange(100)
    digests[99] = 1
    made = split(dataset(np.arange(100) % 2, parts=np.repeat([0, 2], [80, 20]), digests=digests))
    assert made.test.tolist() == list(range(80, 99))
    assert made.fold_ids[99] == UNUSED
    assert "1 test image(s) have a duplicate" in made.notes[0]


def test_a_data_sets_own_lists_serve_as_the_split():
    parts = np.repeat([0, 1, 2], [60, 20, 20])
    made = split(dataset(np.arange(100) % 2, parts=parts), folds=1, validation="official")
    for rows, part in ((made.train(0), 0), (made.validation(0), 1), (made.test, 2)):
        assert rows.tolist() == np.flatnonzero(parts == part).tolist()

    without_test = dataset(np.arange(80) % 2, parts=parts[:80])
    assert split(without_test).test.tolist() == list(range(60, 80))
    with pytest.raises(InputError, match="cannot validate too"):
        split(without_test, folds=1, validation="official")


@pytest.mark.parametrize("folds", [1, 5])
def test_earlier_images_keep_their_fold_when_data_grows(folds):
    before = split(dataset(np.arange(200) % 2), folds=folds).fold_ids
    after = split(
        dataset(np.arange(500) % 2), np.append(before, [UNUSED] * 300), folds=folds
    ).fold_ids
    assert after[:200].tolist() == before.tolist()
    assert (after == TEST).sum() == 100


def test_every_class_that_is_too_small_is_named():
    with pytest.raises(InputError, match=r"(?s)class 1: 3 .*class 2: 2 "):
        split(dataset([0] * 50 + [1] * 3 + [2] * 2), test="none")


def test_multi_label_data_is_stratified_on_the_rarest_label():
    labels = (np.random.default_rng(0).random((400, 3)) < [0.6, 0.4, 0]).astype(np.int8)
    labels[:5, 2] = 1
    made = split(dataset(labels), test="none")
    assert sorted(made.fold_ids[:5]) == [0, 1, 2, 3, 4]

    labels[0, 2] = -1
    with pytest.raises(InputError, match="with and without each class"):
        split(dataset(labels), test="none")


def test_a_group_far_larger_than_the_test_share_is_trained_on():
    groups = np.where(np.arange(100) < 60, "unknown", "")
    made = split(dataset(np.arange(100) % 2, groups=groups), test=0.2, folds=1)
    assert (made.fold_ids[:60] != TEST).all() and len(made.test) >= 20


def test_one_split_validates_and_tests_every_class_or_stops():
    labels = np.array([0] * 300 + [1] * 3)
    for seed in range(10):
        made = split(dataset(labels), folds=1, seed=seed)
        assert sorted(made.fold_ids[labels == 1]) == [TEST, 0, TRAIN_ONLY]
    with pytest.raises(InputError, match="class 1: 1 outside the test set"):
        split(dataset(labels[:-1]), folds=1)


def test_a_data_sets_own_validation_list_must_hold_every_class():
    data = dataset([0, 1] * 10 + [0] * 5 + [0, 1], parts=np.repeat([0, 1, 2], [20, 5, 2]))
    with pytest.raises(InputError, match="to train and to validate on"):
        split(data, folds=1, validation="official")


@given(st.integers(0, 2**32), st.integers(1, 5))
def test_a_class_with_a_group_for_every_subset_reaches_them_all(seed, folds):
    random, subsets = np.random.default_rng(seed), max(folds, 2) + 1
    groups = np.repeat(np.arange(3 * subsets + 30), random.integers(1, 30, 3 * subsets + 30))
    labels = np.minimum(groups // (subsets * 3 // 2 + 1), 2)
    made = split(dataset(labels, groups=groups.astype(str)), folds=folds, seed=seed)
    assert len(set(zip(labels, made.fold_ids, strict=True))) == 3 * subsets
    assert len(set(zip(groups, made.fold_ids, strict=True))) == len(set(groups))


def test_a_few_pictures_under_two_labels_are_named_and_left_out():
    digests = np.arange(100)
    digests[[51, 53]] = 0, 1  # only the first has another label than its twin
    made = split(dataset(np.arange(100) % 2, digests=digests))
    assert np.flatnonzero(made.fold_ids == UNUSED).tolist() == [0, 51]
    assert made.notes == (
        "2 images are left out, because the same picture has different labels: 0 = 51",
    )


def test_a_class_that_is_a_copy_of_other_images_stops_the_run():
    digests = np.append(np.arange(1000), np.arange(10))
    with pytest.raises(InputError, match=r"20 of 1,010 images .* 0 = 1000.*copy of itself"):
        split(dataset([0, 1] * 500 + [2] * 10, digests=digests))


def test_too_few_folders_for_the_folds_name_the_key_that_pools_them():
    labels, groups = np.arange(80) % 2, np.repeat(["day", "night"], 40)
    ids = np.array(
        [
            f"{label}/{group}/{n}.png"
            for n, (label, group) in enumerate(zip(labels, groups, strict=True))
        ]
    )
    with pytest.raises(InputError, match=r"(?s)day, night.*data.subfolders: pooled"):
        split(dataset(labels, groups=groups, ids=ids))


def test_published_names_hide_the_groups():
    ids = ["ill/P7/p7_1.png", "well/p70/a.png", "well/7.png", "well/p71.png", "scanNovak2.png"]
    groups = np.array(["P7", "p70", "", "P7", "Novak"])
    assert public_ids(dataset([0, 1, 1, 1, 1], ids=np.array(ids), groups=groups)) == [
        *("ill/group-0/group-0_1.png", "well/group-1/a.png"),
        *("well/7.png", "well/p71.png", "scangroup-42.png"),
    ]


def test_a_group_is_recognised_however_another_table_spells_it():
    digests = name_digests(dataset([0, 1] * 3, groups=np.array(["7", "7.0", "P7", "p7", "70", ""])))
    assert np.unique(digests, return_index=True)[1].size == 4
    assert digests[0] == digests[1] and digests[2] == digests[3]


def test_a_copy_of_a_searched_image_is_never_tested_on_whatever_the_subset():
    data = dataset(np.arange(400) % 2, copies=np.r_[:100, :100, 200:400])
    earlier = np.r_[np.arange(100) % 5, [UNUSED] * 300]
    for seed in range(5):
        assert split(data, earlier, limit=150, seed=seed).test.min() >= 200


def test_near_duplicates_under_two_labels_are_named_and_kept_together():
    made = split(dataset(np.arange(100) % 2, copies=np.r_[:99, 0]))
    assert made.fold_ids[0] == made.fold_ids[99] != UNUSED
    assert made.notes[0].endswith("under another label, and share its side: 0 = 99")


def test_no_group_dominates_the_test_set_where_smaller_ones_can_fill_it():
    groups = np.r_[[-1] * 150, np.arange(850) // 10].astype(str)
    for seed in range(20):
        made = split(dataset(np.arange(1000) % 2, groups=groups), seed=seed)
        assert made.test.min() >= 150 and 180 <= len(made.test) <= 220


def test_fold_ids_are_stored_under_the_key_that_earlier_releases_read(tmp_path):
    save_arrays(tmp_path / "split.npz", {"fold_ids": np.arange(3), "ids": np.arange(3)})
    with np.load(tmp_path / "split.npz") as stored, open_arrays(tmp_path / "split.npz") as read:
        assert list(stored) == ["sides", "ids"]
        assert list(read) == ["fold_ids", "ids"]
        assert read["fold_ids"].tolist() == [0, 1, 2]
