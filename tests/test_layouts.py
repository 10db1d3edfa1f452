"""Data as its owners keep it."""

import json
import re
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from tests.layouts import labels, make, picture, png, read, rows
from trainables.data.layouts import open_source
from trainables.data.loading import load_dataset
from trainables.data.spec import DataSpec
from trainables.errors import InputError

PETS = {"images/1.jpg": "cat", "images/2.jpg": "dog"}


@pytest.mark.parametrize("given", [".", "train.csv"])
@pytest.mark.parametrize("test", ["id\n1\n", "id,breed\n1,\n2,\n", "id,breed\n1,0\n2,0\n"])
def test_kaggle_ids_find_the_training_images_and_not_their_namesakes(tmp_path, given, test):
    images = [f"{folder}/{n}.jpg" for folder in ("train_images", "test_images") for n in (1, 2)]
    texts = {"train.csv": "id,breed\n1,pug\n2,lab\n", "test.csv": test}
    make(tmp_path, *images, "train_masks/1.png", **texts, **{"sample_submission.csv": test})
    assert rows(read(tmp_path / given)) == [
        ("train_images/1.jpg", "pug", 0, ""),
        ("train_images/2.jpg", "lab", 0, ""),
    ]


def test_a_missing_image_is_not_replaced_by_a_namesake(tmp_path):
    images = ("train/1.png", "train/2.png", "test/1.png", "test/2.png", "test/3.png")
    make(tmp_path, *images, **{"train.csv": "id,label\n1,a\n2,b\n3,a\n"})
    with pytest.raises(InputError, match="train/3: No such file"):
        read(tmp_path)


def test_a_test_file_with_other_columns_has_no_labels(tmp_path):
    texts = {"train.csv": "name,sex,target\n1,f,0\n2,m,1\n", "test.csv": "name,sex\n3,f\n4,m\n"}
    listing = read(make(tmp_path, *(f"jpeg/{n}.jpg" for n in range(1, 5)), **texts))
    assert labels(listing) == {"jpeg/1.jpg": "0", "jpeg/2.jpg": "1"}
    notes = "\n".join(listing.notes)
    assert read(tmp_path, columns={"group": "sex"}).groups == ["f", "m"]
    assert "left alone: test.csv" in notes and "2 image(s) are in no label file" in notes


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("labels.csv", "file,label\n1.jpg,cat\n2.jpg,dog\n"),
        ("labels.csv", ",image_id,animal\n0,1,cat\n1,2,dog\n"),
        ("labels.csv", "My pets;\n\nscan;animal\n1.jpg;cat\n2.jpg;dog\n"),
        ("labels.csv", "id,label\n1.0,cat\n2.0,dog\n"),
        ("labels.csv", "1.jpg,cat\n2.jpg,dog\n"),
        ("labels.csv", "path,label\n/old/disk/images/1.jpg,cat\n/old/disk/images/2.jpg,dog\n"),
        ("labels.csv", "path,label\nC:\\pets\\1.jpg,cat\nC:\\pets\\2.jpg,dog\n"),
        ("labels.csv", "path,label\n1.tiff,cat\n2.tiff,dog\n"),
        ("labels.csv", "image,cat,dog,bird\n1,1.0,0.0,0.0\n2,0.0,1.0,0.0\n"),
        ("meta/labels.tsv", "image\tclass\n1.jpg\tcat\n2.jpg\tdog\n"),
        ("list.txt", "images/1.jpg cat\nimages/2.jpg   dog\n\n"),
        ("list.txt", "# name, class\n1 cat\n2 dog\n"),
        ("list.txt", "image label\n1.jpg cat\n2.jpg dog\n"),
        ("all.jsonl", '{"image": "1.jpg", "label": "cat"}\n{"image": "2.jpg", "label": "dog"}\n'),
    ],
)
def test_images_beside_a_label_file(tmp_path, name, text):
    make(tmp_path, *PETS, **{name: text, "README.txt": "1.jpg is my cat"})
    assert labels(read(tmp_path)) == PETS
    assert list(labels(read(tmp_path / name)).values()) == ["cat", "dog"]


def test_lists_for_each_split_with_spaces_in_names(tmp_path):
    texts = {"train.txt": "my cat.jpg old cat\nb.jpg dog\n", "val.txt": "c.jpg dog\n"}
    make(tmp_path, "my cat.jpg", "b.jpg", "c.jpg", **texts, **{"classes.txt": "cat\ndog\n"})
    assert rows(read(tmp_path)) == [
        ("b.jpg", "dog", 0, ""),
        ("c.jpg", "dog", 1, ""),
        ("my cat.jpg", "old cat", 0, ""),
    ]


def test_columns_of_a_list_are_chosen_by_number(tmp_path):
    make(tmp_path, *PETS, **{"list.txt": "1 7 1\n2 8 2\n"})
    with pytest.raises(InputError, match=r"(?s)which column.*2: 2 value.*3: 2 value.*--label"):
        read(tmp_path)
    assert read(tmp_path, columns={"label": 2}).classes == ["7", "8"]


def test_a_list_with_two_words_in_every_line_may_have_two_columns(tmp_path):
    make(tmp_path, *PETS, **{"list.txt": "1  0.5   mono\n2  1.0   poly\n"})
    with pytest.raises(InputError, match=r"(?s)which column.*3: 2 value.*2 to 3: 2 value"):
        read(tmp_path)
    assert read(tmp_path, columns={"label": 3}).classes == ["mono", "poly"]
    assert read(tmp_path, columns={"label": "2 to 3"}).classes == ["0.5 mono", "1.0 poly"]


def test_images_may_be_spread_over_folders(tmp_path):
    text = "lesion_id,image_id,dx,age\nL1,a,nv,40\nL1,b,nv,40\nL2,c,mel,50\n"
    make(tmp_path, "images_1/a.jpg", "images_2/b.jpg", "images_2/c.jpg", **{"meta.csv": text})
    assert [row[1:] for row in rows(read(tmp_path))] == [
        ("nv", 0, "L1"),
        ("nv", 0, "L1"),
        ("mel", 0, "L2"),
    ]


def test_two_folders_with_the_same_names_need_a_choice(tmp_path):
    images = [f"{folder}/{n}.jpg" for folder in ("small", "large") for n in (1, 2)]
    file = make(tmp_path, *images, **{"a.csv": "id,label\n1,x\n2,y\n"}) / "a.csv"
    with pytest.raises(InputError, match=r"large/1.jpg, small/1.jpg.*data\.images"):
        read(file)
    assert read(file, images="small").ids == ["small/1.jpg", "small/2.jpg"]


def test_names_that_recur_are_told_apart_by_label_or_split(tmp_path):
    texts = {"a.csv": "file,label\n1.png,cat\n1.png,dog\n"}
    file = make(tmp_path / "a", "cat/1.png", "dog/1.png", **texts) / "a.csv"
    assert labels(read(file)) == {"cat/1.png": "cat", "dog/1.png": "dog"}
    texts = {"a.csv": "file,label,split\n1.png,cat,train\n1.png,dog,test\n"}
    file = make(tmp_path / "b", "train/1.png", "test/1.png", **texts) / "a.csv"
    assert labels(read(file)) == {"test/1.png": "dog", "train/1.png": "cat"}


def test_a_label_file_that_names_other_images_is_not_passed_over(tmp_path):
    text = {"a.csv": "id,label\nx,cat\ny,dog\n"}
    with pytest.raises(InputError, match=r"a.csv: no row names an image that is here \(x, y\)"):
        read(make(tmp_path / "1", *PETS, **text))
    make(tmp_path / "2", "cat_images/1.png", "dog_images/1.png", **text)
    assert read(tmp_path / "2").classes == ["cat_images", "dog_images"]


def test_rival_label_files_need_a_choice(tmp_path):
    texts = {"old.csv": "id,label\n1,a\n2,b\n", "new.csv": "id,label\n1,b\n2,a\n"}
    with pytest.raises(InputError, match=r"which of new.csv, old.csv.*data\.manifests"):
        read(make(tmp_path, *PETS, **texts))
    assert list(labels(read(tmp_path, manifests="new.csv")).values()) == ["b", "a"]


def roboflow(root, valid="filename, dog, cat\n1.jpg, 1, 0\n"):
    texts = {
        "train/_classes.csv": "filename, cat, dog, Unlabeled\n1.jpg, 1, 0, 0\n2.jpg, 0, 1, 0\n",
        "valid/_classes.csv": valid,
        "README.roboflow.txt": "Exported",
    }
    return make(root, "train/1.jpg", "train/2.jpg", "valid/1.jpg", **texts)


def test_roboflow_has_a_column_per_class(tmp_path):
    assert rows(read(roboflow(tmp_path))) == [
        ("train/1.jpg", "cat", 0, ""),
        ("train/2.jpg", "dog", 0, ""),
        ("valid/1.jpg", "dog", 1, ""),
    ]


@pytest.mark.parametrize(
    "valid", ["filename, dog, cat\n1.jpg, 1, 0, 1\n", "filename,a,b\n1.jpg,x,"]
)
def test_a_broken_split_is_not_skipped(tmp_path, valid):
    with pytest.raises(InputError, match=r"valid/_classes\.csv"):
        read(roboflow(tmp_path, valid))


def test_hugging_face_metadata(tmp_path):
    def lines(*pairs):
        return "\n".join(json.dumps({"file_name": name, "tags": tags}) for name, tags in pairs)

    texts = {
        "data/train/metadata.jsonl": lines(("1.png", ["007", "a, b"]), ("2.png", [])),
        "data/test/metadata.jsonl": lines(("1.png", ["007"])),
    }
    make(tmp_path, "data/train/1.png", "data/train/2.png", "data/test/1.png", **texts)
    assert rows(read(tmp_path)) == [
        ("data/test/1.png", "007", 2, ""),
        ("data/train/1.png", "007+a, b", 0, ""),
        ("data/train/2.png", "", 0, ""),
    ]


def write_parquet(file, numbers, feature=None):
    feature = feature or {"names": ["rust", "healthy"], "_type": "ClassLabel"}
    names = [f"{file.stem}{row}.png" for row in range(len(numbers))]
    table = pa.table({"image": [{"bytes": png(n), "path": n} for n in names], "labels": numbers})
    described = json.dumps({"info": {"features": {"labels": feature}}})
    file.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table.replace_schema_metadata({"huggingface": described}), file)


def test_parquet_with_embedded_images(tmp_path):
    write_parquet(tmp_path / "data/train-00000-of-00002.parquet", [0, 1])
    write_parquet(tmp_path / "data/train-00001-of-00002.parquet", [1])
    write_parquet(tmp_path / "data/validation-00000-of-00001.parquet", [0])
    write_parquet(tmp_path / "data/test-00000-of-00001.parquet", [-1, -1])
    listing = read(tmp_path)
    found = [row[1:3] for row in rows(listing)]
    assert found == [("rust", 0), ("healthy", 0), ("healthy", 0), ("rust", 1)]
    dataset = load_dataset(DataSpec(path=str(tmp_path)))
    assert np.array_equal(dataset.images[1], picture("train-00000-of-000021.png"))
    assert load_dataset(DataSpec(path=str(tmp_path))).entry == dataset.entry

    write_parquet(tmp_path / "data/train-00001-of-00002.parquet", [0, 0])
    assert len(load_dataset(DataSpec(path=str(tmp_path))).ids) == 5
    (tmp_path / "data/train-00001-of-00002.parquet").write_text("version 1\noid sha256:0")
    with pytest.raises(InputError, match="not a whole Parquet file"):
        read(tmp_path)


def test_parquet_class_names_are_never_parted(tmp_path):
    write_parquet(tmp_path / "a.parquet", [0, 1], {"names": ["crane", "crane, bird"]})
    assert list(labels(read(tmp_path)).values()) == ["crane", "crane, bird"]


def test_parquet_with_lists_of_labels(tmp_path):
    write_parquet(tmp_path / "a.parquet", [[0, 1], [1]], {"feature": {"names": ["x", "y"]}})
    assert list(labels(read(tmp_path / "a.parquet")).values()) == ["x+y", "y"]


def test_wrappers_are_looked_through(tmp_path):
    images = [f"a/b/seg_{p}/seg_{p}/{c}/1.png" for p in ("train", "test") for c in "xy"]
    listing = read(make(tmp_path, *images, "preview.png", **{"docs/about.md": "Photos"}))
    assert [row[1:] for row in rows(listing)] == [(c, p, "") for p in (2, 0) for c in "xy"]
    assert "not preview.png beside it" in listing.notes[0]


def test_a_split_with_an_odd_name_is_no_class(tmp_path):
    with pytest.raises(InputError, match="not inside a class folder"):
        read(make(tmp_path, "train/cat.1.jpg", "test1/1.jpg"))


def test_other_pictures_beside_the_images_folder_make_no_classes(tmp_path):
    make(tmp_path, *PETS, "docs/a.png", **{"a.csv": "file,finding,view\n1.jpg,cat,x\n2.jpg,dog,x"})
    with pytest.raises(InputError, match="which column holds the label"):
        read(tmp_path)
    assert labels(read(tmp_path, columns={"label": "finding"})) == PETS


def test_a_folder_of_code_is_no_class_but_one_of_videos_is_missed(tmp_path):
    assert read(make(tmp_path, "a/1.png", "b/1.png", **{"src/fit.py": ""})).classes == ["a", "b"]
    with pytest.raises(InputError, match="c: a class folder without images"):
        read(make(tmp_path, **{"c/1.mp4": ""}))


def test_a_label_file_that_agrees_with_the_folders_counts_only_for_its_groups(tmp_path):
    make(tmp_path, "cat/1.png", "dog/2.png", **{"a.csv": "id,label\n1,0\n2,1\n"})
    assert read(tmp_path).classes == ["cat", "dog"]
    make(tmp_path, **{"a.csv": "id,width,height\n1,8,9\n2,7,6\n"})
    assert read(tmp_path).classes == ["cat", "dog"]
    make(tmp_path, **{"a.csv": "id,label,patient\n1,cat,p\n2,dog,q\n"})
    assert read(tmp_path).groups == ["p", "q"]


def test_a_label_file_that_disagrees_with_the_folders_needs_a_choice(tmp_path):
    make(tmp_path, "in/1.png", "in/2.png", "out/3.png", **{"a.csv": "id,label\n1,x\n2,y\n3,x\n"})
    with pytest.raises(InputError, match=r"sort the images differently.*data\.layout"):
        read(tmp_path)
    assert read(tmp_path, layout="class-folders").classes == ["in", "out"]
    assert read(tmp_path, layout="manifest").classes == ["x", "y"]


def test_lists_that_also_label_loose_images_come_before_the_folders(tmp_path):
    texts = {"train.txt": "train/a/1.png 0\ntrain/b/1.png 1\n", "val.txt": "val/1.png 1\n"}
    make(tmp_path, "train/a/1.png", "train/b/1.png", "val/1.png", **texts)
    assert rows(read(tmp_path))[-1] == ("val/1.png", "1", 1, "")


def test_labels_and_groups_in_file_names(tmp_path):
    make(tmp_path, *(f"all/{pet}_{n}.jpg" for pet in ("cat", "big_dog") for n in range(3)))
    with pytest.raises(InputError, match=r"--label-pattern '.*'` finds big_dog, cat"):
        read(tmp_path / "all")
    listing = read(tmp_path, label_pattern=r"^(.+)_\d", group_pattern=r"\d+")
    assert rows(listing)[2:4] == [
        ("all/big_dog_2.jpg", "big_dog", 0, "2"),
        ("all/cat_0.jpg", "cat", 0, "0"),
    ]
    with pytest.raises(InputError, match=r"big_dog_0.jpg: the name does not match data.label_p"):
        read(tmp_path, label_pattern="cat")
    with pytest.raises(InputError, match=r"cat_2.jpg: the name does not match data.group_pattern"):
        read(tmp_path, label_pattern=r"^(.+)_\d", group_pattern="[01]")


def test_a_pattern_with_a_slash_reads_folders(tmp_path):
    make(tmp_path, "p1/0/a.png", "p1/1/b.png", "p2/0/c.png")
    listing = read(tmp_path, label_pattern=r"/(\d)/")
    assert (list(labels(listing).values()), listing.groups) == (list("010"), ["p1", "p1", "p2"])


def test_folders_inside_classes_are_groups_across_classes(tmp_path):
    make(tmp_path, "a/P1/scan/1.png", "a/p2/1.png", "b/p1/1.png", "b/2.png")
    assert read(tmp_path).groups == ["p1", "p2", "", "p1"]
    assert read(tmp_path, subfolders="pooled").groups is None
    entries = {
        load_dataset(DataSpec(path=str(tmp_path), subfolders=each)).entry
        for each in ("groups", "pooled")
    }
    assert len(entries) == 2


def test_a_split_or_a_wrapper_inside_classes_is_no_group(tmp_path):
    make(tmp_path / "1", "a/train/p/1.png", "a/test/1.png", "b/train/1.png")
    assert [row[2:] for row in rows(read(tmp_path / "1"))] == [(2, ""), (0, "p"), (0, "")]
    assert not read(tmp_path / "1", subfolders="pooled").parts.any()
    assert read(make(tmp_path / "2", "a/a/1.png", "b/images/1.png")).groups is None


@pytest.mark.parametrize("names", [("Cat", "cat"), ("cat ", "cat"), ("sea lion", "sea_lion")])
def test_class_folders_that_differ_only_in_case_or_spaces(tmp_path, names):
    make(tmp_path, f"train/{names[0]}/1.png", "train/dog/1.png", f"test/{names[1]}/1.png")
    with pytest.raises(InputError, match="differ only in case or spaces"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{}/1.png", "{}/1_mask.png"),
        ("{}/1.jpg", "{}/1_mask_2.png"),
        ("{}/images/1.png", "{}/masks/1.png"),
        ("images/{}/1.png", "masks/{}/1.png"),
        ("{}/1.png", "masks/{}/1.png"),
    ],
)
def test_masks_are_left_out(tmp_path, image, mask):
    make(tmp_path, *(each.format(name) for each in (image, mask) for name in "ab"))
    for name in "ab":
        Image.fromarray(np.eye(8, dtype=np.uint8) * 255).save(tmp_path / mask.format(name))
    listing = read(tmp_path)
    assert [row[1:] for row in rows(listing)] == [("a", 0, ""), ("b", 0, "")]
    assert "mask" in listing.notes[0]


def test_masks_with_their_images_own_names_are_left_out_and_namesakes_are_not(tmp_path):
    names = [f"{label}/{number}" for label in "ab" for number in range(5)]
    make(tmp_path, *(f"{name}.{ending}" for name in names for ending in ("jpg", "png")))
    assert len(read(tmp_path).ids) == 20
    for name in names:
        Image.fromarray(np.eye(8, dtype=np.uint8) * 255).save(tmp_path / f"{name}.png")
    assert read(tmp_path).ids == [f"{name}.jpg" for name in names]


def test_photos_of_masks_are_kept(tmp_path):
    make(tmp_path / "1", "train/mask/1.png", "train/bare/1.png", "test/bare/1.png")
    assert read(tmp_path / "1").classes == ["bare", "mask"]
    make(tmp_path / "2", "ann/1.png", "ann/1_mask.png", "bob/1.png")
    with pytest.raises(InputError, match=r"ann/1_mask.png. Set data.masks"):
        read(tmp_path / "2")
    assert [len(read(tmp_path / "2", masks=each).ids) for each in ("drop", "keep")] == [2, 3]


def test_a_study_s_conventions_apply_to_other_data_where_they_fit(tmp_path):
    keys = {"columns": {"label": "grade"}, "keep": {"view": "PA"}, "label_pattern": None}
    spec = DataSpec(path="old", layout="manifest", images="gone", min_class_images=9, **keys)
    make(tmp_path / "1", *PETS, **{"a.csv": "id,grade,view,label\n1,x,PA,p\n2,y,AP,q\n"})
    make(tmp_path / "2", *PETS, **{"a.csv": "id,label\n1,x\n2,y\n"})
    make(tmp_path / "3", "x/1.png", "y/1.png")
    found = [open_source(spec.for_other(tmp_path / name)).read().classes for name in "123"]
    assert found == [["x"], ["x", "y"], ["x", "y"]]


def test_keys_that_cannot_apply_are_refused():
    with pytest.raises(InputError, match=r"data\.keep is for image files"):
        open_source(DataSpec(name="digits", keep={"label": "1"}))


def test_only_reading_image_files_needs_pandas():
    code = "import sys, orchestrator.study.drafting, trainables.data.files; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"pandas", "pyarrow"}.isdisjoint(modules)


def test_a_class_called_image_is_no_wrapper(tmp_path):
    make(tmp_path, "train/image/1.png", "train/text/1.png", "test/image/1.png")
    assert rows(read(tmp_path))[0] == ("test/image/1.png", "image", 2, "")


def test_classes_inside_patients_are_offered_patterns(tmp_path):
    make(tmp_path, *(f"{patient}/{label}/1.png" for patient in (71, 72, 73) for label in "01"))
    with pytest.raises(InputError, match="the same few folders: 0, 1") as caught:
        read(tmp_path)
    label, group = re.findall(r"-pattern '(.*?)'", str(caught.value))
    keys = {"label_pattern": label, "group_pattern": group}
    listing = read(tmp_path, **keys)
    assert rows(listing)[:2] == [("71/0/1.png", "0", 0, "71"), ("71/1/1.png", "1", 0, "71")]
    assert rows(open_source(DataSpec(path="old", **keys).for_other(tmp_path)).read()) == rows(
        listing
    )
    assert read(tmp_path, layout="class-folders").classes == ["71", "72", "73"]


def test_the_joined_words_of_a_list_are_no_unused_column(tmp_path):
    make(tmp_path, *PETS, **{"list.txt": "1 0.5 mono\n2 1.0 poly\n"})
    assert "not used: 3. " in read(tmp_path, columns={"label": 2}).notes[0]
    assert not read(tmp_path, columns={"label": "2 to 3"}).notes


def test_one_known_class_is_no_wrapper(tmp_path):
    make(tmp_path, "cat/p1/1.png", "cat/p2/1.png")
    listing = open_source(DataSpec(path="old").for_other(tmp_path, ["cat", "dog"])).read()
    assert (listing.classes, listing.groups) == (["cat"], ["p1", "p2"])


WARD = ("cat/1.png", "cat/2.png", "dog/3.png", "dog/4.png")
PATIENTS = "file,patient\n1.png,p\n2.png,q\n3.png,p\n4.png,r\n"
LISTS = {"train.txt": "cat/1.png 0\ndog/3.png 1\ndog/4.png 1\n", "test.txt": "cat/2.png 0\n"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"file,label,patient,lesion_id\n1.png,cat,p,a\n3.png,dog,q,b", "data.columns.group"),
        (b"file,class,target,patient\n1.png,cat,0,p\n3.png,dog,1,q", "data.columns.label"),
        (b"file,label,patient\n1.png,cat,Ren\xe9\n3.png,dog,q", "data.encoding"),
        (b"file,label,patient\n1.png,cat,Doe, J\n3.png,dog,q", "line 2 has more cells"),
        (b"file,patient\n1.png,p\n3.png,q", r"2 image\(s\) have no group in a.csv"),
    ],
)
def test_a_faulty_file_with_groups_is_not_passed_over(tmp_path, text, cause):
    (make(tmp_path, *WARD) / "a.csv").write_bytes(text)
    with pytest.raises(InputError, match=cause):
        read(tmp_path)
    assert read(tmp_path, layout="class-folders").groups is None


def test_faulty_files_about_something_else_are_passed_over(tmp_path):
    make(tmp_path, *WARD, **{"people.csv": "patient,town\np,Rome\n", "b.csv": "file,x\n1.png,1,2"})
    (tmp_path / "notes.txt").write_bytes(b"Ren\xe9 took these")
    assert read(tmp_path).classes == ["cat", "dog"]


@pytest.mark.parametrize("given", [".", "a.csv"])
def test_a_file_without_labels_gives_its_groups(tmp_path, given):
    listing = read(make(tmp_path, *WARD, **{"a.csv": PATIENTS}) / given)
    assert (listing.classes, listing.groups) == (["cat", "dog"], list("pqpr"))


@pytest.mark.parametrize(
    "texts",
    [
        LISTS,
        {"test.txt": "cat/2\n"},
        {"a.csv": "id,label,split\n1,0,train\n2,0,test\n3,1,train\n4,1,train\n"},
    ],
)
def test_class_folders_take_their_split_and_groups_from_files(tmp_path, texts):
    listing = read(make(tmp_path, *WARD, **texts))
    assert (listing.classes, listing.parts.tolist()) == (["cat", "dog"], [0, 2, 0, 0])
    listing = read(make(tmp_path, **{"patients.csv": PATIENTS}))
    assert (listing.groups, listing.parts.tolist()) == (list("pqpr"), [0, 2, 0, 0])


def test_lists_that_contradict_each_other_are_refused(tmp_path):
    make(tmp_path, *WARD, **LISTS | {"val.txt": "dog/4.png 1\n"})
    with pytest.raises(InputError, match=r"val.txt line 1: another split than in train.txt line 3"):
        read(tmp_path)


def test_labels_groups_and_split_may_each_have_a_file(tmp_path):
    texts = {"train.txt": "1.png\n3.png\n4.png\n", "test.txt": "2.png\n", "patients.csv": PATIENTS}
    texts["labels.csv"] = "id,label\n1,a\n2,a\n3,b\n4,b\n"
    listing = read(make(tmp_path, *(f"images/{n}.png" for n in range(1, 5)), **texts))
    assert [row[1:] for row in rows(listing)] == list(
        zip("aabb", [0, 2, 0, 0], "pqpr", strict=True)
    )


def listed_in(root, folder):
    """Twelve images of two classes; `folder` may use the label, n, and the patient p."""
    paths = {
        f"{folder.format(label=label, n=n, p=n // 2, half=n // 6, hex=n // 2 * 51)}/{n}.png": label
        for n, label in enumerate(["cat", "dog"] * 6)
    }
    lines = ["path,label", *map(",".join, paths.items())]
    return make(root, *paths, **{"a.csv": "\n".join(lines)}) / "a.csv"


@pytest.mark.parametrize(
    "folder",
    ["{label}/p{p}", "images/p{p}", "p{p}/{label}", "x/batch{half}/p{p}", "c_{label}/p{p}"],
)
def test_patient_folders_in_a_manifest_are_groups(tmp_path, folder):
    file = listed_in(tmp_path, folder)
    assert read(file).groups == [re.search(r"p\d", each)[0] for each in read(file).ids]
    assert read(file, subfolders="pooled").groups is None
    if not folder.startswith("x"):
        assert read(tmp_path).groups == read(file).groups


@pytest.mark.parametrize(
    "folder", ["{label}", "images_part_{p}", "{hex:02x}", "site{half}", "a/c_{label}/images"]
)
def test_storage_folders_in_a_manifest_are_no_groups(tmp_path, folder):
    assert read(listed_in(tmp_path, folder)).groups is None


def test_a_manifest_keeps_the_split_of_its_folders(tmp_path):
    names = ["test/cat/1.png", "train/cat/2.png", "train/dog/3.png"]
    lines = ["path,label,patient", *(f"{x},{x.split('/')[1]},p{n}" for n, x in enumerate(names))]
    file = make(tmp_path, *names, **{"a.csv": "\n".join(lines)}) / "a.csv"
    for path in (tmp_path, file):
        assert [row[2:] for row in rows(read(path))] == [(2, "p0"), (0, "p1"), (0, "p2")]
    assert not read(file, subfolders="pooled").parts.any()
