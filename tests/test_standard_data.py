import functools
import hashlib
import http.server
import pickle
import socket
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from torchvision import datasets

from tests import publishers
from tests.studies import patterns
from trainables.data.loading import load_dataset
from trainables.data.spec import DataSpec
from trainables.errors import UnavailableError


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("SWEEP_DATA", str(tmp_path / "data"))
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("cifar10", publishers.cifar10_binary),
        ("mnist", publishers.mnist),
        ("fashion-mnist", publishers.fashion_mnist),
        ("svhn", publishers.svhn),
        ("miniplaces", publishers.miniplaces),
    ],
)
def test_pixels_labels_and_parts_are_the_publishers(root, name, write):
    parts = write(root)
    dataset = load_dataset(DataSpec(name=name))
    assert np.array_equal(dataset.images, np.concatenate([images for images, _ in parts]))
    assert np.array_equal(dataset.labels, np.concatenate([labels for _, labels in parts]))
    assert (dataset.parts > 0).sum() == len(parts[-1][1])
    assert len(dataset.classes) == dataset.labels.max() + 1


@pytest.mark.parametrize("year", [2006, 2007, 2012])
def test_voc_masks_difficult_labels_per_class(root, year):
    labels = publishers.voc(root, year)
    dataset = load_dataset(DataSpec(name=f"voc{year}"))
    assert dataset.classes == ("cat", "dog")
    assert np.array_equal(dataset.labels, labels)
    assert np.bincount(dataset.parts).tolist() == [9, 9, 9]


@pytest.fixture
def server(tmp_path):
    """Serves tmp_path on loopback, and lists what was fetched."""
    fetched = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *words):
            fetched.append(self.command)

    handler = functools.partial(Handler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as served:
        threading.Thread(target=served.serve_forever).start()
        yield f"http://127.0.0.1:{served.server_port}", fetched
        served.shutdown()


@pytest.mark.parametrize("kind", [datasets.CIFAR10, datasets.CIFAR100])
def test_the_python_archive_is_downloaded_once(root, tmp_path, server, monkeypatch, kind):
    def md5(name):
        return hashlib.md5((tmp_path / name).read_bytes()).hexdigest()

    labels = np.arange(4) % 2
    images = patterns(labels, 32)
    batch = {"data": images.transpose(0, 3, 1, 2).reshape(4, -1), "labels": labels.tolist()}
    contents = {name: batch for name, _ in kind.train_list + kind.test_list}
    contents[kind.meta["filename"]] = {kind.meta["key"]: ["one", "two"]}
    with tarfile.open(tmp_path / kind.filename, "w:gz") as archive:
        for name, content in contents.items():
            (tmp_path / name).write_bytes(pickle.dumps(content))
            archive.add(tmp_path / name, f"{kind.base_folder}/{name}")
    for key in ("train_list", "test_list"):
        monkeypatch.setattr(kind, key, [[name, md5(name)] for name, _ in getattr(kind, key)])
    monkeypatch.setitem(kind.meta, "md5", md5(kind.meta["filename"]))
    monkeypatch.setattr(kind, "tgz_md5", md5(kind.filename))
    monkeypatch.setattr(kind, "url", f"{server[0]}/{kind.filename}")

    with ThreadPoolExecutor() as pool:
        loaded = list(pool.map(load_dataset, [DataSpec(name=kind.__name__.lower())] * 3))

    assert server[1].count("GET") == 2  # torchvision looks for a redirect, then downloads
    assert loaded[0].classes == ("one", "two")
    assert all(np.array_equal(each.images[-4:], images) for each in loaded)


def test_without_data_or_network_the_error_says_what_to_put_where(root, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setattr(datasets.CIFAR10, "url", f"http://127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(
            UnavailableError, match=rf"cifar-10-python\.tar\.gz and put it in {root}"
        ):
            load_dataset(DataSpec(name="cifar10"))
