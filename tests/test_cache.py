"""The cache: one copy of any content, a bounded size, and a way on when it cannot be written."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from filelock import FileLock
from PIL import Image

from trainables import cache
from trainables.cache import digests
from trainables.data.dataset import pixels_entry
from trainables.data.loading import load_dataset
from trainables.data.spec import DataSpec
from trainables.errors import InputError

MB = 10**6
PRELUDE = """
import os, signal, subprocess, sys
from trainables import cache
from trainables.data.loading import DataSpec, load_dataset
def fill(folder): (folder / "file").write_text("new")
def die(*_): os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SWEEP_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("SWEEP_CACHE_GB", raising=False)
    return cache.root()


@pytest.fixture
def photos(tmp_path):
    random = np.random.default_rng(0)
    for name in ("a/0", "a/1", "b/2", "b/3"):
        (file := tmp_path / f"photos/{name}.png").parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 256, (8, 8, 3), np.uint8)).save(file)
    return tmp_path / "photos"


def load(path, **spec):
    return load_dataset(DataSpec(path=str(path), **spec))


def decoded(root):
    return len(list(root.glob("images/*/images.npy")))


def stored(root, kind, used, size=MB):
    """An entry that an ended process has left, last used at the time `used`."""
    (folder := root / kind / cache.key(used)).mkdir(parents=True)
    (folder / "file").write_bytes(bytes(size))
    os.utime(folder, (used, used))
    return folder


def name_of(entry):
    return f"{entry.parent.name}/{entry.name}"


def build(name):
    return cache.ensure(f"code/{cache.key(name)}", lambda folder: (folder / "file").touch())


def python(code):
    return [sys.executable, "-c", PRELUDE + code]


def test_the_same_content_is_decoded_once(root, photos):
    first = load(photos)
    (photos / "a/0.png").chmod(0o600)
    (photos / "a/1.png").touch()
    assert load(photos).entry == first.entry
    assert load(shutil.copytree(photos, "elsewhere")).entry == first.entry
    assert load(photos, size=8).fingerprint == first.fingerprint
    (photos / "b").rename(photos / "c")
    assert load(photos).classes == ("a", "c")
    assert decoded(root) == 1


def test_new_labels_share_the_pixels(root, photos):
    for labels in ([0, 0, 1, 1], [0, 1, 0, 1]):
        rows = zip(sorted(photos.glob("*/*.png")), labels, strict=True)
        lines = [f"{file.relative_to(photos)},{label}" for file, label in rows]
        (photos / "labels.csv").write_text("\n".join(["path,label", *lines]))
        assert load(photos / "labels.csv").labels.tolist() == labels
    assert decoded(root) == 1


@pytest.mark.parametrize("name", ["all.npz", "all.parquet"])
def test_a_touched_archive_is_not_stored_again(name, root, photos):
    np.savez("all.npz", images=np.zeros((4, 8, 8), np.uint8), labels=[0, 0, 1, 1])
    images = [file.read_bytes() for file in photos.glob("*/*.png")]
    pq.write_table(pa.table({"image": images, "label": list("aabb")}), "all.parquet")
    load(Path(name).resolve())
    before = set(root.rglob("*"))
    Path(name).touch()
    load(Path(name).resolve())
    assert set(root.rglob("*")) == before


def test_only_files_that_changed_are_read_again(photos, monkeypatch):
    load(photos)
    read, original = [], digests._read
    monkeypatch.setattr(digests, "_read", lambda file: read.append(file.name) or original(file))
    os.utime(photos / "a/1.png", (1, 1))
    load(photos)
    load(photos)
    assert read == ["1.png"]


def test_files_that_change_during_decoding_leave_no_entry(root, photos):
    def edit(done, total):
        Image.new("RGB", (8, 8)).save(photos / "b/3.png")

    with pytest.raises(InputError, match="changed while it was being read"):
        load_dataset(DataSpec(path=str(photos)), edit)
    assert not decoded(root)


@pytest.mark.parametrize("kind", ["images", "datasets", "digests", "copies", "."])
def test_whatever_is_gone_is_made_again(kind, root, photos):
    first = load(photos)
    shutil.rmtree(root / kind)
    assert load(photos).entry == first.entry
    assert (cache.path(pixels_entry(first.entry)) / "images.npy").exists()


def test_the_index_holds_only_arrays_that_every_numpy_would_write(photos, monkeypatch):
    """NumPy before 2.2 takes any keyword of `savez` for an array."""
    keywords, savez = set(), np.savez
    monkeypatch.setattr(np, "savez", lambda file, **kw: keywords.update(kw) or savez(file, **kw))
    load(photos)
    assert "labels" in keywords
    assert "allow_pickle" not in keywords


def test_the_least_recently_used_go_first_and_weights_last(root, monkeypatch):
    monkeypatch.setenv("SWEEP_CACHE_GB", "0.0035")
    kinds = ("weights", "images", "features", "embedded", "images")
    entries = [stored(root, kind, used) for used, kind in enumerate(kinds)]
    subprocess.run(python(f"cache.path('{name_of(entries[1])}')"), check=True)
    build("new")
    assert [entry.exists() for entry in entries] == [True, True, False, False, True]


def test_only_entries_are_evicted(root, monkeypatch):
    monkeypatch.setenv("SWEEP_CACHE_GB", "0")
    others = [stored(root, "data", 0), stored(root, "other-program", 0), root / "images/holiday"]
    others[-1].mkdir(parents=True)
    entry = stored(root, "images", 0)
    assert build("new").exists()
    assert not entry.exists()
    assert all(each.exists() for each in others)


def test_an_entry_stays_as_long_as_a_process_that_named_it(root, monkeypatch):
    monkeypatch.setenv("SWEEP_CACHE_GB", "0")
    mine, theirs = stored(root, "weights", 0), stored(root, "features", 0)
    cache.path(name_of(mine))
    code = f"cache.path('{name_of(theirs)}'); print(flush=True); input()"
    with subprocess.Popen(python(code), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        build("first")
        assert theirs.exists()
        other.kill()
    build("second")
    subprocess.run(python("cache.ensure('code/' + cache.key('third'), fill)"), check=True)
    assert mine.exists()
    assert not theirs.exists()


@pytest.mark.parametrize("limit", ["lots", "-1", "nan"])
def test_a_wrong_limit_is_named(limit, monkeypatch):
    monkeypatch.setenv("SWEEP_CACHE_GB", limit)
    with pytest.raises(InputError, match="SWEEP_CACHE_GB"):
        build("new")


def test_leftovers_of_dead_builds_go_and_those_of_live_ones_stay(root):
    subprocess.run(python("cache.ensure('images/' + cache.key('killed'), die)"), check=False)
    assert list(root.glob("images/*.partial"))
    dead, live = (root / "images" / cache.key(each) for each in ("dead", "live"))
    for entry in (dead, live):  # as version 0.2 builds
        entry.with_suffix(".partial").mkdir()
        entry.with_suffix(".lock").touch()
    with FileLock(live.with_suffix(".lock")):
        build("new")
        assert {each.stem for each in root.glob("images/*")} == {live.name}


def test_an_entry_is_on_the_disk_before_it_has_its_name(root, monkeypatch):
    entry, flushed = root / "code" / cache.key("new"), set()
    monkeypatch.setattr(os, "fsync", lambda fd: entry.exists() or flushed.add(os.fstat(fd).st_ino))
    build("new")
    assert flushed == {entry.stat().st_ino, (entry / "file").stat().st_ino}


@pytest.fixture
def read_only(root, tmp_path, monkeypatch):
    """Runs code for which the cache is read-only, with `temporary` as its temporary folder."""
    (tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    monkeypatch.delenv("SWEEP_DATA")

    def run(code):
        if os.geteuid() != 0:
            script = 'chmod -R a-w "$0"; "$@"; status=$?; chmod -R u+w "$0"; exit $status'
            prefix = ["sh", "-c", script]
        elif subprocess.run(["sh", "-c", "unshare -m true"], check=False).returncode == 0:
            prefix = ["unshare", "-m", "sh", "-c", 'mount -o bind,ro "$0" "$0" && exec "$@"']
        else:
            pytest.skip("root can write anywhere, and cannot mount here")
        return subprocess.run([*prefix, root, *python(code)], capture_output=True, text=True)

    return run


def test_a_read_only_cache_is_used_and_slots_see_what_is_new(root, photos, read_only):
    old = load(photos).entry
    (root / "devices").mkdir()
    (root / "devices/gpu.json").write_text("measured")
    done = read_only(f"""
(file := cache.path("devices/gpu.json")).write_text(file.read_text() + " again")
assert file.read_text() == "measured again"
assert str(cache.data_root()) == "{root}/data"
assert cache.root().stat().st_mode & 0o077 == 0
assert load_dataset(DataSpec(path="{photos}"), die).entry == "{old}"
new = load_dataset(DataSpec(path="{photos}", size=4)).entry
slot = "import sys, trainables.data.dataset as d; [*map(d.open_dataset, sys.argv[1:])]"
os.environ["SWEEP_CACHE"] = str(cache.root())
subprocess.run([sys.executable, "-c", slot, "{old}", new], check=True)
""")
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("cannot be written") == 1
    assert not list(Path("temporary").iterdir())


def test_a_killed_runs_temporary_cache_is_removed_by_the_next(read_only):
    read_only("cache.ensure('images/a', fill); die()")
    assert list(Path("temporary").glob("*/images/a"))
    done = read_only("""
entry = cache.ensure("images/b", fill)
subprocess.run([sys.executable, "-c", "from trainables import cache; cache.root()"], check=True)
assert entry.exists()
""")
    assert done.returncode == 0, done.stderr
    assert not list(Path("temporary").iterdir())


def test_a_data_set_that_a_read_only_cache_lacks_is_downloaded(read_only):
    done = read_only("""
from trainables.data import download, layouts
def reader(root):
    download.download(root, [root / "file"], lambda: fill(root), "")
    return root
assert layouts._standard(reader) == cache.root() / "data"
""")
    assert done.returncode == 0, done.stderr


def test_a_cache_that_cannot_be_made_is_no_obstacle(photos, monkeypatch):
    monkeypatch.setenv("SWEEP_CACHE", str(photos / "a/0.png/cache"))
    assert len(load(photos).ids) == 4
