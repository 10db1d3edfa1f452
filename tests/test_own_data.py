import os
import struct
import time
import unicodedata

import numpy as np
import pytest
from PIL import Image

from tests.studies import patterns
from trainables.data import image_io
from trainables.data.image_io import decode
from trainables.data.loading import Fit, load_dataset
from trainables.data.spec import DataSpec
from trainables.errors import InputError
from trainables.parallel import in_parallel

RED = (200, 30, 60)


def save(file, colour=RED, size=(8, 8)):
    file.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, colour).save(file)


def load(path, **spec):
    return load_dataset(DataSpec(path=str(path), **spec))


def names(dataset):
    return [dataset.classes[label] for label in dataset.labels]


@pytest.mark.parametrize(
    ("name", "image", "expected"),
    [
        ("a.JPG", Image.new("RGB", (900, 700), RED), RED),
        ("a.webp", Image.new("RGB", (5, 30), RED), RED),
        ("a.bmp", Image.new("1", (9, 9), 1), (255,) * 3),
        ("a.png", Image.new("L", (9, 9), 77), (77,) * 3),
        ("a.gif", Image.new("RGB", (9, 9), RED).quantize(), RED),
        ("a.png", Image.new("RGBA", (9, 9), (*RED, 255)), RED),
        ("a.png", Image.new("RGBA", (9, 9), (0, 0, 0, 0)), (255,) * 3),
        ("a.png", Image.new("LA", (9, 9), (0, 128)), (127,) * 3),
        ("a.jpeg", Image.new("RGB", (9, 9), RED).convert("CMYK"), RED),
        ("a.png", Image.new("I;16", (9, 9), 100 * 257), (100,) * 3),
        ("a.tiff", Image.new("I;16", (9, 9), 200 * 257), (200,) * 3),
        ("a.tif", Image.new("F", (9, 9), 0.2), (51,) * 3),
    ],
)
def test_ordinary_files_decode_to_their_colour(tmp_path, name, image, expected):
    image.save(tmp_path / name)
    pixels = decode(tmp_path / name, (6, 6), 3)
    assert (pixels.shape, pixels.dtype) == ((6, 6, 3), np.uint8)
    assert np.abs(pixels.astype(int) - expected).max() <= 3


def tags(*more):
    """EXIF that says to turn the image, with more (tag, type, count, value) entries."""
    entries = [struct.pack("<HHI4s", *each) for each in ((0x0112, 3, 1, b"\6"), *more)]
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(entries)) + b"".join(entries) + bytes(4)


@pytest.mark.parametrize("exif", [tags(), tags((0x011A, 2, 3, b"72"))], ids=["clean", "mistyped"])
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp"])
def test_exif_rotation_is_applied(tmp_path, name, exif):
    upright = np.zeros((64, 32, 3), np.uint8)
    upright[:32] = 255
    Image.fromarray(np.rot90(upright)).save(tmp_path / name, exif=exif)
    pixels = decode(tmp_path / name, (8, 8), 1)
    assert pixels[0].min() > 240 and pixels[-1].max() < 15


def test_class_folders_with_litter_and_accents(tmp_path):
    save(tmp_path / unicodedata.normalize("NFD", "crème brûlée/deep/é 1.PNG"), (1, 2, 3))
    save(tmp_path / "train/a.png", (4, 5, 60), (20, 30))  # a class, not a split
    save(tmp_path / "train/.ipynb_checkpoints/a-checkpoint.png")
    save(tmp_path / "__MACOSX/train/a.png")
    for litter in (".DS_Store", "train/._a.jpg", "train/Thumbs.db", "train/notes.txt", "README"):
        (tmp_path / litter).write_text("not an image")
    dataset = load(tmp_path, size=4, subfolders="pooled")
    assert names(dataset) == ["crème brûlée", "train"]
    assert dataset.images[:, 0, 0].tolist() == [[1, 2, 3], [4, 5, 60]]
    assert dataset.notes == ("1 file(s) are not images: train/notes.txt",)


@pytest.mark.parametrize("validation", ["val", "valid", "Validation"])
def test_split_folders(tmp_path, validation):
    for name in ("train/a/1.png", "train/b/1.png", f"{validation}/b/1.png", "test/a/1.png"):
        save(tmp_path / name)
    dataset = load(tmp_path)
    found = sorted(zip(dataset.parts, names(dataset), strict=True))
    assert found == [(0, "a"), (0, "b"), (1, "b"), (2, "a")]


def test_every_bad_file_is_listed(tmp_path):
    Image.fromarray(patterns([0], 64)[0]).save(whole := tmp_path / ".whole.jpg")
    save(tmp_path / "a/good.png")
    (tmp_path / "a/cut.jpg").write_bytes(whole.read_bytes()[:-500])
    (tmp_path / "a/empty.png").touch()
    (tmp_path / "a/gone.png").symlink_to("nowhere")
    with pytest.raises(InputError, match=r"(?s)3 image.*cut.jpg.*empty.png.*gone.png"):
        load(tmp_path)


def test_an_oversized_image_is_refused_before_any_is_decoded(tmp_path):
    save(tmp_path / "a/good.png")
    (tmp_path / "a/huge.pgm").write_bytes(b"P5 15000 15000 255 ")
    with pytest.raises(InputError, match=r"huge\.pgm: 15000×15000 is more than"):
        load_dataset(DataSpec(path=str(tmp_path)), lambda *done: pytest.fail("decoding began"))


@pytest.mark.parametrize("white", [255, 1023, 4095, 65535])
def test_sixteen_bit_files_are_scaled_by_the_bits_in_use(tmp_path, white):
    for name, share in (("a", 0.2), ("b", 0.8)):
        (tmp_path / name).mkdir()
        Image.new("I;16", (8, 8), round(share * white)).save(tmp_path / name / "1.png")
    dataset = load(tmp_path)
    assert (dataset.images[:, 0, 0, 0].tolist(), dataset.white) == ([51, 204], white)
    assert load_dataset(DataSpec(path=str(tmp_path), size=4), fit=Fit(white=16383)).white == 16383


def test_a_wrapper_folder_is_no_class(tmp_path):
    for name in ("a", "b"):
        save(tmp_path / "photos" / name / "1.png")
    assert load(tmp_path).classes == load(tmp_path / "photos").classes == ("a", "b")
    assert load(tmp_path).ids.tolist() == ["a/1.png", "b/1.png"]


@pytest.mark.parametrize("parts", [("training_set", "test_set"), ("seg_train", "Test Images")])
def test_split_folders_with_longer_names(tmp_path, parts):
    for part in parts:
        for name in ("a", "b"):
            save(tmp_path / part / name / "1.png")
    dataset = load(tmp_path)
    assert (dataset.classes, sorted(dataset.parts)) == (("a", "b"), [0, 0, 2, 2])


@pytest.mark.parametrize(
    "folders", [("train", "test", "train_masks"), ("train_images", "test_images", "train_masks")]
)
def test_side_folders_are_not_trained_on(tmp_path, folders):
    for folder in folders:
        save(tmp_path / folder / "a/1.png")
    with pytest.raises(InputError, match="train_masks"):
        load(tmp_path)


def test_parts_without_class_folders_are_not_taken_for_classes(tmp_path):
    for name in ("train/1.png", "test/1.png"):
        save(tmp_path / name)
    with pytest.raises(InputError, match="not inside a class folder"):
        load(tmp_path)


def test_the_same_folders_in_every_class_are_noted(tmp_path):
    for name in ("2024/cat", "2024/dog", "2025/cat", "2025/dog"):
        save(tmp_path / name / "1.png")
    notes = load(tmp_path, subfolders="pooled").notes
    assert notes == ("the classes are 2024, 2025; each pools its folders cat, dog",)


def test_an_image_without_a_class_is_not_dropped(tmp_path):
    for name in ("train/a/1.png", "train/b/1.png", "test/1.png"):
        save(tmp_path / name)
    with pytest.raises(InputError, match=r"test/1\.png: not inside a class folder"):
        load(tmp_path)


def test_the_cache_lasts_until_a_file_changes(tmp_path):
    save(file := tmp_path / "a/1.bmp")
    first, times = load(tmp_path), file.stat()
    assert load(tmp_path).entry == first.entry
    save(file, (9, 9, 9))
    os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert load(tmp_path).images.max() == 9
    assert load(tmp_path).fingerprint != first.fingerprint


def test_processes_decode_in_order(tmp_path, monkeypatch):
    monkeypatch.setattr(image_io, "_THREADED_FILES", 0)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "random.py").write_text("raise SystemExit('a script of the user')")
    for number in range(70):
        save(tmp_path / f"a/{number:02d}.png", (number, 0, 0))
    assert load(tmp_path).images[:, 0, 0, 0].tolist() == list(range(70))


@pytest.mark.parametrize("threads", [True, False])
def test_the_environment_stays_the_callers_while_results_come(threads, monkeypatch):
    monkeypatch.delenv("PYTHONSAFEPATH", raising=False)
    monkeypatch.setenv("CALLERS", "before")
    for number in in_parallel(abs, range(40), most=2, threads=threads):
        assert "PYTHONSAFEPATH" not in os.environ
        os.environ["CALLERS"] = str(number)
    assert os.environ["CALLERS"] == "39"


def test_decoding_waits_for_a_slow_reader():
    begun = []
    results = in_parallel(begun.append, range(500), most=2, threads=True)
    next(results)
    time.sleep(0.2)
    assert len(begun) < 50
    assert len(list(results)) == 499


@pytest.fixture
def manifest(tmp_path):
    for number, name in enumerate(("a.png", "sub/b.png", "é.png")):
        save(tmp_path / name, (number, 0, 0))

    def read(text, saved_as="utf-8", **spec):
        (tmp_path / "list.csv").write_bytes(text.encode(saved_as))
        return load(tmp_path / "list.csv", **spec)

    return read


CLEAN = "path,label,split,patient\na.png,007,train,p1\nsub/b.png,NA,val,p1\né.png,café,test,\n"


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8"),
        (CLEAN.replace("\n", "\r\n"), "utf-8-sig"),
        (CLEAN.replace("\n", "\r"), "utf-8"),
        (CLEAN.replace(",", ";"), "cp1252"),
        (CLEAN.replace(",", "\t"), "utf-16"),
        ("sep=;\nMy photos;;;\n\n" + CLEAN.replace(",", ";") + ";;;\n\n", "utf-8"),
        (CLEAN.replace(",", "\xa0 , ").replace("/", "\\"), "utf-8"),
        (CLEAN.replace("path,label,split,patient", '"File Name",CLASS,Set,Patient_ID'), "utf-8"),
        (CLEAN.replace("patient", "Patient No.").replace("train,p1", "train,P1"), "utf-8"),
        (CLEAN.replace("patient", "patient,notes").replace("p1", 'p1,"two\nlines"'), "utf-8"),
        (unicodedata.normalize("NFD", CLEAN) + "a.png,007,Train,p1", "utf-8"),
    ],
)
def test_manifests_as_spreadsheets_save_them(manifest, text, encoding):
    dataset = manifest(text, encoding, **({"encoding": encoding} if encoding == "cp1252" else {}))
    assert names(dataset) == ["007", "NA", "café"]
    assert dataset.images[:, 0, 0, 0].tolist() == dataset.parts.tolist() == [0, 1, 2]
    assert dataset.groups.tolist() == ["p1", "p1", ""]


@pytest.mark.parametrize("rows", ["a.png,x;y", "a.png,y | x", 'a.png,"x, y"', "a.png,x\na.png,y"])
def test_several_labels_make_multi_label_data(manifest, rows):
    dataset = manifest(f"path,labels\n{rows}\nsub/b.png,y\né.png,\n")
    assert dataset.labels.tolist() == [[1, 1], [0, 1], [0, 0]]


def test_a_column_that_may_hold_groups_is_noted(manifest):
    note = manifest("path,label,slide\na.png,x,1\né.png,y,1\n").notes[0]
    assert "not used: slide" in note and "data.columns.group" in note


def test_columns_and_separators_can_be_named(manifest):
    columns = {"path": "scan", "label": "finding", "group": "label"}
    text = "scan,finding,label\na.png,x y,g\né.png,y,h\n"
    dataset = manifest(text, columns=columns, label_separator=" ")
    assert (dataset.labels.tolist(), dataset.groups.tolist()) == ([[1, 1], [0, 1]], ["g", "h"])


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("when,where\nnow,here\n", "no header names a path column"),
        ("path,label\n", "lists no images"),
        ("path,label\na.png,\né.png,x\n", "line 2: no label"),
        ("path,label\na.png,x,y\n", "line 2 has more cells"),
        ("path,label,split\na.png,x,tarin\n", "line 2: the split is 'tarin'"),
        ("path,label,split\na.png,x,train\na.png,x,test\n", "line 3: a.png has another split"),
        ("path,label\na.png,Cat\né.png,cat\n", "differ only in case"),
        ('path,label,notes\na.png,x,"blurry\né.png,y,\n', "line 2 opens a quote"),
        ("path,label,patient\na.png,x,p1\né.png,y,\nsub/b.png,y,", "(?s)line 3: no group.*merged"),
        ("path,class,category\na.png,x,y\n", "'class' and 'category' could each be the label"),
        ('path,label\na.png,"x, y"\né.png,"x, z"\n', "could be one label or several"),
        ("path,label\nno.png,x\nnone.png,y\n", r"(?s)no\.png: No such file.*none\.png"),
    ],
)
def test_faulty_manifests(manifest, text, says):
    with pytest.raises(InputError, match=says):
        manifest(text)


LABELS = np.arange(6) % 3
IMAGES = patterns(LABELS, 8)


@pytest.mark.parametrize(
    "arrays",
    [
        {"images": IMAGES, "labels": LABELS},
        {"images": IMAGES.transpose(0, 3, 1, 2), "labels": LABELS.astype(str)},
        {"images": IMAGES / 255, "labels": np.eye(3)[LABELS]},
        {"images": IMAGES / 127.5 - 1, "labels": LABELS[:, None]},
        {"X": IMAGES.astype(np.uint16) * 257, "y": LABELS.astype(float)},
        {"X": np.rint(IMAGES * (4095 / 255)), "y": LABELS},
        {"images": IMAGES[:4], "labels": LABELS[:4], "x_test": IMAGES[4:], "y_test": LABELS[4:]},
        {"x_train": IMAGES[:4], "y_train": LABELS[:4], "x_test": IMAGES[4:], "y_test": LABELS[4:]},
    ],
)
def test_npz_arrays(tmp_path, arrays):
    np.savez(tmp_path / "a.npz", **arrays)
    dataset = load(tmp_path / "a.npz")
    assert np.array_equal(dataset.images, IMAGES)
    assert names(dataset) == LABELS.astype(str).tolist()
    assert (dataset.parts == 2).sum() == 2 * ("x_test" in arrays)


@pytest.mark.parametrize(
    ("arrays", "says"),
    [
        ({"images": IMAGES, "labels": np.array([{}] * 6)}, "Save plain numeric or text arrays"),
        ({"pictures": IMAGES}, "but holds pictures"),
        ({"images": IMAGES, "labels": LABELS[:5]}, "6 images for 5 labels"),
        ({"images": IMAGES - 100.0, "labels": LABELS}, "pixels run from -"),
        ({"images": IMAGES / IMAGES.max() * 1.001, "labels": LABELS}, "to 1.001. Scale or clip"),
        ({"images": IMAGES * np.nan, "labels": LABELS}, "pixels run from nan"),
    ],
)
def test_faulty_npz(tmp_path, arrays, says):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(InputError, match=says):
        load(tmp_path / "a.npz")


def test_npz_groups_may_come_per_part(tmp_path):
    parts = {
        "x_train": IMAGES[:4],
        "y_train": LABELS[:4],
        "x_test": IMAGES[4:],
        "y_test": LABELS[4:],
    }
    np.savez(
        tmp_path / "a.npz", **parts, groups_train=[[1], [1], [2], [2]], test_groups=[2, 3], z=0
    )
    dataset = load(tmp_path / "a.npz")
    assert "".join(dataset.groups) == "112223"
    assert dataset.notes == ("these arrays are not used: z",)
