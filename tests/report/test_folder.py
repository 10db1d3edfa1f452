import hashlib

import pytest

from orchestrator.report.folder import MANIFEST, ReportFolder
from trainables.errors import InputError


def contents(folder):
    files = [each for each in folder.rglob("*") if each.is_file() and each.name != MANIFEST]
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


def test_an_earlier_report_goes_and_everything_else_stays(tmp_path):
    first = ["report.md", "tables/old.csv", "tables/edited.csv", "figures/old.png"]
    ReportFolder(tmp_path).replace(dict.fromkeys(first, b"first"))
    theirs = {"notes.txt": b"mine", "tables/mine.csv": b"mine", "tables/edited.csv": b"mine"}
    for name, content in theirs.items():
        (tmp_path / name).write_bytes(content)
    ReportFolder(tmp_path).replace({"report.md": b"second"})
    assert contents(tmp_path) == theirs | {"report.md": b"second"}
    assert not (tmp_path / "figures").exists()


@pytest.mark.parametrize("written_before", [False, True])
def test_a_users_file_is_never_overwritten(tmp_path, written_before):
    if written_before:
        ReportFolder(tmp_path).replace({"report.md": b"first"})
    (tmp_path / "report.md").write_bytes(b"mine")
    with pytest.raises(InputError, match=r"would overwrite .* report\.md"):
        ReportFolder(tmp_path).replace({"report.html": b"page", "report.md": b"second"})
    assert contents(tmp_path) == {"report.md": b"mine"}


def test_a_report_that_was_cut_short_is_replaced(tmp_path):
    (tmp_path / "tables").write_bytes(b"in the way")
    with pytest.raises(InputError, match="cannot write"):
        ReportFolder(tmp_path).replace({"report.md": b"first", "tables/a.csv": b"first"})
    (tmp_path / "tables").unlink()
    ReportFolder(tmp_path).replace({"report.md": b"second"})
    assert contents(tmp_path) == {"report.md": b"second"}


def test_the_manifest_reaches_nothing_outside_the_folder(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "kept.txt").write_bytes(b"")
    (tmp_path / "out" / MANIFEST).write_text(f"{hashlib.sha256().hexdigest()}  ../kept.txt\n")
    ReportFolder(tmp_path / "out").replace({"report.md": b""})
    assert (tmp_path / "kept.txt").exists()
