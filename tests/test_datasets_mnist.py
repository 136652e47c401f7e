"""IDX folders, and downloads from a loopback server."""

import gzip
import hashlib
import struct
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import permutations

import numpy as np
import pytest

from ibrun.datasets import mnist
from ibrun.datasets.load import load_dataset
from ibrun.errors import UserError

IMAGES = np.random.default_rng(0).integers(256, size=(8, 3, 4), dtype=np.uint8)
LABELS = np.array([3, 1, 4, 1, 5, 9, 2, 6], np.uint8)


def idx(array):
    return bytes([0, 0, 8, array.ndim]) + struct.pack(f">{array.ndim}I", *array.shape) + array.tobytes()


PLAIN = dict(zip(mnist.FILES, map(idx, (IMAGES[:5], LABELS[:5], IMAGES[5:], LABELS[5:])), strict=True))
ZIPPED = {f"{name}.gz": gzip.compress(content) for name, content in PLAIN.items()}


def write(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)


def load(root=None, mirrors=None, name="mnist"):
    assert root or mirrors, "the tests never use the standard mirrors"
    return load_dataset({"name": name, "root": root, "mirrors": mirrors}, seed=0)


def assert_right(data):
    np.testing.assert_allclose(data.inputs, IMAGES.reshape(8, 12) / 255, rtol=1e-6)
    assert data.inputs.dtype == np.float32 and data.labels.tolist() == LABELS.tolist()
    assert (data.n_test, data.image_shape, data.targets.shape) == (3, (1, 3, 4), (8, 10))


@pytest.mark.parametrize(
    ("subfolder", "files"),
    [
        ("", PLAIN),
        ("", ZIPPED),
        ("MNIST/raw", PLAIN | ZIPPED),
        ("raw", ZIPPED),
        ("", {name.replace("-idx", ".idx"): content for name, content in PLAIN.items()}),
        ("", {f"{name}.gz": content for name, content in PLAIN.items()}),
    ],
)
def test_folder_layouts(tmp_path, subfolder, files):
    write(tmp_path / subfolder, files)
    assert_right(load(tmp_path))


def test_fashion_takes_its_own_subfolder(tmp_path):
    write(tmp_path / "MNIST/raw", PLAIN | {mnist.FILES[1]: idx(LABELS[3:])})
    with pytest.raises(UserError, match="FashionMNIST/raw"):
        load(tmp_path, name="fashion_mnist")
    write(tmp_path / "FashionMNIST/raw", PLAIN)
    assert_right(data := load(tmp_path, name="fashion_mnist"))
    assert data.classes[1] == "Trouser"


@pytest.mark.parametrize(("held", "asked"), list(permutations(mnist.COLLECTIONS)))
def test_the_other_collection_is_refused(tmp_path, held, asked):
    labels = np.array(mnist.COLLECTIONS[held].first_labels, np.uint8)
    write(tmp_path, PLAIN | {mnist.FILES[0]: idx(IMAGES[labels % 8]), mnist.FILES[1]: idx(labels)})
    assert load(tmp_path, name=held).notes == ()
    with pytest.raises(UserError, match=f"Choose dataset={held},"):
        load(tmp_path, name=asked)


def test_unknown_files_are_said_to_be_so(tmp_path):
    write(tmp_path, PLAIN)
    assert "not the published MNIST" in load(tmp_path).notes[0]


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        (0, idx(IMAGES[:5])[:-1], "59 values but its header promises 60"),
        (0, gzip.compress(idx(IMAGES[:5]))[:-9], "cut off"),
        (0, b"<html>Not found</html>", "not a 3-dimensional IDX file"),
        (1, idx(LABELS), "8 labels for 5 images"),
        (1, idx(LABELS[:5] + 10), "label 15"),
        (2, idx(IMAGES[5:, :2]), "test images"),
        (3, None, "lacks t10k-labels-idx1-ubyte "),
    ],
    ids=range(7),
)
def test_bad_folders(tmp_path, file, content, message):
    write(tmp_path, {name: data for name, data in (PLAIN | {mnist.FILES[file]: content}).items() if data})
    with pytest.raises(UserError, match=message):
        load(tmp_path)


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Mirrors that are good, cut off, an HTML page or gone, and the paths requested of them."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            _, kind, name = self.path.split("/")
            content = b"<html>Sign in</html>" if kind == "html" else ZIPPED[name]
            self.send_response(404 if kind == "gone" else 200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content[:10] if kind == "cut" else content)

        def log_message(self, *_):
            pass

    checksums = tuple(hashlib.md5(content).hexdigest() for content in ZIPPED.values())
    tiny = replace(mnist.COLLECTIONS["mnist"], checksums=checksums, mirrors=())
    monkeypatch.setitem(mnist.COLLECTIONS, "mnist", tiny)
    monkeypatch.setenv("IBRUN_CACHE", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        thread = threading.Thread(target=http.serve_forever, args=(0.01,))
        thread.start()
        yield lambda *kinds: [f"http://127.0.0.1:{http.server_port}/{kind}" for kind in kinds], requests
        http.shutdown()
        thread.join()


def test_download_passes_over_bad_mirrors_and_then_uses_the_cache(server, tmp_path):
    mirrors, requests = server
    assert_right(load(mirrors=mirrors("cut", "html", "gone", "good")))
    assert {file.name: file.read_bytes() for file in (tmp_path / "MNIST").iterdir()} == ZIPPED
    assert len(requests) == 3 + 4
    assert_right(load(mirrors=mirrors("gone")))
    assert len(requests) == 3 + 4


def test_failed_download_names_each_cause_and_leaves_nothing(server, tmp_path):
    with pytest.raises(UserError, match=r"(?s)cut off.*wrong checksum.*HTTP 404.*dataset\.root"):
        load(mirrors=server[0]("cut", "html", "gone"))
    assert not list((tmp_path / "MNIST").iterdir())


def test_damaged_cache_is_mended(server, tmp_path):
    mirrors, requests = server
    write(tmp_path / "MNIST", ZIPPED | {f"{mnist.FILES[2]}.gz": b"damaged"})
    assert_right(load(mirrors=mirrors("good")))
    assert requests == [f"/good/{mnist.FILES[2]}.gz"]
