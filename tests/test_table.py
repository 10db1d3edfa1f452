"""The checks that every layout shares: nothing is misread or dropped in silence."""

import pytest

from tests.layouts import labels, make, read
from trainables.errors import InputError


@pytest.fixture
def table(tmp_path):
    """Reads a manifest with an image for each of these cells, and any more lines."""

    def table(cells, *more, header="path,label", saved_as="utf-8", **keys):
        names = [f"{number:02}.png" for number in range(len(cells))]
        lines = [header, *map(",".join, zip(names, cells, strict=True)), *more]
        (make(tmp_path, *names) / "a.csv").write_text("\n".join(lines), encoding=saved_as)
        return read(tmp_path / "a.csv", **keys)

    return table


def values(listing):
    return list(labels(listing).values())


def test_one_conflicting_row_does_not_make_data_multi_label(table):
    cells = ["a", "b"] * 15
    with pytest.raises(InputError, match=r"(?s)line 3 and line 32: 01.png is a and b.*multilabel"):
        table(cells, "01.png,a")
    without = table(cells, "01.png,a", multilabel=False)
    assert (without.labels.shape, "01.png" in without.notes[0]) == ((29,), True)
    assert labels(table(cells, "01.png,a", multilabel=True))["01.png"] == "a+b"
    assert table(cells, "01.png,b").labels.shape == (30,)


def test_a_row_with_two_ticks_or_none_is_named(table):
    cells, header = ["1,0", "0,1"] * 15, "path,cat,dog"
    with pytest.raises(InputError, match=r"line 32: 30.png is cat and dog"):
        table([*cells, "1,1"], header=header)
    with pytest.raises(InputError, match="line 32: no label"):
        table([*cells, "0,0"], header=header)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["\"['a', 'b c']\"", "['a']", "[]"], ["a+b c", "a", ""]),
        (['"[""a"", ""b""]"', "b"], ["a+b", "b"]),
        (["['a' 'b']", "\"('b',)\""], ["a+b", "b"]),
        (['"[3, 12]"', "[3 4]", "[3]"], ["12+3", "3+4", "3"]),
        (["['a']", "['b']"], ["a", "b"]),
        (["16 0", "7", "7 1 2"], ["0+16", "7", "1+2+7"]),
        (["a", "b", "c", "a b", "b c", "a b c"], ["a", "b", "c", "a+b", "b+c", "a+b+c"]),
    ],
)
def test_labels_as_lists_or_parted_by_spaces(table, cells, expected):
    assert values(table(cells)) == expected


@pytest.mark.parametrize(
    "cells",
    [
        ["scab", "rust", "scab rust"],
        ["clear primary", "haze primary", "clear primary water", "haze primary water"],
        ["cat dog", "dog bird", "bird cat"],
    ],
)
def test_spaces_that_may_part_labels_need_a_choice(table, cells):
    with pytest.raises(InputError, match=r"one label or several. Set data.label_separator to ' '"):
        table(cells)
    assert values(table(cells, label_separator="")) == cells
    assert table(cells, label_separator=" ").labels.ndim == 2


@pytest.mark.parametrize(
    "cells",
    [
        ["golden retriever", "retriever", "sea lion", "lion"],
        ["tumor", "no tumor"],
        ["mild demented", "very mild demented", "non demented"],
        [f"{plant} {state}" for plant in ("corn", "rice", "bean") for state in ("rust", "rot")],
        ["[other]", "cat", "NA", "None", "nan"],
        ["1.1", "1.10", "01", "1", "2.0"],
        ["A", "a"],
        ["[0-10]", "[10-20]"],
        ["[1]", "[2]"],
    ],
)
def test_names_stay_as_they_are(table, cells):
    assert values(table(cells)) == cells


@pytest.mark.parametrize("missing", ["NA", "nan", "N/A", "#N/A", "NULL"])
def test_a_missing_value_among_numbers_is_no_class(table, missing):
    with pytest.raises(InputError, match=r"(?s)line 4: no label.*data.unlabelled: drop"):
        table(["0", "1", missing])
    listing = table(["0", "1", missing], unlabelled="drop")
    assert (listing.classes, "02.png" in listing.notes[0]) == (["0", "1"], True)


def test_a_number_in_two_spellings_is_one_class_or_group(table):
    listing = table(["1,7", "1.0,7.0", "0.0,8"], header="path,label,patient")
    assert (values(listing), listing.groups) == (["1", "1", "0"], ["7", "7", "8"])


def test_a_vector_of_ticks_in_one_cell_is_refused(table):
    with pytest.raises(InputError, match="a 1 or 0 for each class"):
        table(["[0 1 0]", "[1 0 0]"])


@pytest.mark.parametrize(("encoding", "name"), [("cp1251", "кошка"), ("gbk", "正常")])
def test_text_that_is_not_unicode_needs_its_encoding(table, encoding, name):
    with pytest.raises(InputError, match=r"a\.csv.*data\.encoding"):
        table([name], saved_as=encoding)
    assert table([name], saved_as=encoding, encoding=encoding).classes == [name]
    assert table([name], saved_as="utf-16").classes == [name]


def test_rows_are_kept_by_value_before_they_are_checked(table):
    cells, header = ["a,PA,007", "b,AP,7.0", ",L,7", "c,PA,8"], "path,label,View Position,site"
    keep = {"view_position": ["PA", "AP"], "site": 7}
    listing = table(cells, "gone.png,a,L,7", header=header, keep=keep)
    assert values(listing) == ["a", "b"]
    assert [note[:10] for note in listing.notes] == ["2 image(s)", "1 image(s)"]
    with pytest.raises(InputError, match=r"no row has the value 'lateral'. Choose from: AP, L"):
        table(cells, header=header, keep={"view position": "lateral"})
    with pytest.raises(InputError, match="no column 'sight'"):
        table(cells, header=header, keep={"sight": 7})


def test_class_folders_are_kept_by_label(tmp_path):
    make(tmp_path, "a/1.png", "b/1.png", "c/1.png")
    assert read(tmp_path, keep={"label": ["a", "c"]}).classes == ["a", "c"]


def test_rare_classes_are_dropped_on_request(table):
    listing = table(["a", "a", "b", "c", "c"], min_class_images=2)
    assert values(listing) == ["a", "a", "c", "c"]
    assert listing.notes[0].endswith("are left out: b")
    assert values(table(["a;b", "a", "c"], min_class_images=2)) == ["a", "a", ""]


def test_a_thousand_missing_files_are_one_short_message(table):
    gone = [f"gone{number}.png,a" for number in range(1000)]
    with pytest.raises(InputError, match=r"(?s)1,000 times.*gone0.*missing_files: drop") as caught:
        table(["a", "b"], *gone)
    assert str(caught.value).count("\n") == 2
    listing = table(["a", "b"], *gone, missing_files="drop")
    assert (values(listing), listing.notes[0][:14]) == (["a", "b"], "1,000 image(s)")


def test_lines_are_counted_across_cells_of_several_lines(table):
    with pytest.raises(InputError, match="line 5: no label"):
        table(['a,"x\n\ny"', ","], header="path,label,notes")


@pytest.mark.parametrize("cells", [["[0, 10]", "[10, 20]"], ["[0, 9]", "[10, 19]", "[20, inf]"]])
def test_bins_are_one_label_each(table, cells):
    assert values(table([f'"{cell}"' for cell in cells])) == cells


def test_pairs_that_may_be_bins_or_lists_need_a_choice(table):
    cells = ['"[1, 2]"', '"[2, 3]"']
    with pytest.raises(InputError, match=r"'\[1, 2\]' could be one label or several"):
        table(cells)
    assert values(table(cells, label_separator="")) == ["[1, 2]", "[2, 3]"]
    assert values(table(cells, label_separator=",")) == ["1+2", "2+3"]


def test_none_among_numbers_is_named_and_can_be_a_class(table):
    with pytest.raises(InputError, match=r"'None' is read as no label.*label_separator to ''"):
        table(["None", "1", "2"])
    assert table(["None", "1", "2"], label_separator="").classes == ["1", "2", "None"]


def test_a_test_part_with_a_placeholder_looks_unlabelled(table, tmp_path):
    cells, header = ["0,train", "1,train", "-1,test", "-1,test"], "path,label,split"
    with pytest.raises(InputError, match=r"(?s)looks unlabelled.*'-1'.*unlabelled: drop"):
        table(cells, header=header)
    assert values(table(cells, header=header, unlabelled="drop")) == ["0", "1"]
    assert values(table([*cells[:2], "1,test"], header=header)) == ["0", "1", "1"]
    folder = make(tmp_path / "f", "train/a/1.png", "train/b/1.png", "test/unknown/1.png")
    with pytest.raises(InputError, match=r"looks unlabelled.*'unknown'"):
        read(folder)
    assert read(folder, unlabelled="drop").classes == ["a", "b"]


def test_a_missing_patient_is_no_group(table):
    cells, header = ["a,P1", "a,NA", "b,NA", "b,P1"], "path,label,patient"
    listing = table(cells, header=header)
    assert (listing.groups, listing.notes[0][:4]) == (["P1", "", "", "P1"], "'NA'")
    assert table(cells, header=header, subfolders="pooled").groups[1] == "NA"
    assert table(["a,JB", "b,NA"], header=header).groups == ["JB", "NA"]
