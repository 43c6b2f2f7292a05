import dataclasses
import functools
import gzip
import hashlib
import http.server
import shutil
import socket
import struct
import threading
from pathlib import Path

import numpy as np
import pytest

from iterators.datasets import formats as dataset_formats
from iterators.datasets import known as datasets
from iterators.datasets.known import ensure_dataset
from iterators.records.recordio import read_records
from mxbase.errors import InputError
from tests.helpers.records import encoded, noise, open_source, stock_batch


@pytest.fixture(autouse=True)
def _offline(monkeypatch):
    """Downloads go to a loopback port that is ours and does not listen."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv(datasets.MIRROR_VARIABLE, f"http://127.0.0.1:{closed.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield


@pytest.fixture
def mirror(tmp_path):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "files")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def write_idx_files():
    Path("files").mkdir()
    images = np.stack([noise(28, 28, 1, seed)[:, :, 0] for seed in range(30)])
    for part, count in (("train", 30), ("t10k", 10)):
        labels = bytes(row * 10 // count for row in range(count))
        for name, content in (
            ("images-idx3", struct.pack(">4I", 0x803, count, 28, 28) + images[:count].tobytes()),
            ("labels-idx1", struct.pack(">2I", 0x801, count) + labels),
        ):
            Path(f"files/{part}-{name}-ubyte.gz").write_bytes(gzip.compress(content))
    return images


def ids_of(path):
    return [record.id for record in read_records(Path(path))]


def test_a_config_downloads_its_data_set_once_and_without_loss(mirror, monkeypatch):
    images = write_idx_files()
    checksums = {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in Path("files").iterdir()}
    monkeypatch.setitem(datasets.ORIGINS, "mnist", dataclasses.replace(datasets.ORIGINS["mnist"], checksums=checksums))
    monkeypatch.setenv(datasets.MIRROR_VARIABLE, mirror)
    Path("data").mkdir()
    Path("data/val.rec").write_text("the user's own")
    ensure_dataset("mnist", Path("data"))
    ids = ids_of("data/train.rec")
    assert sorted(ids) == list(range(30)) != ids
    pixels, labels = stock_batch(30, "data/train.rec", data_shape=(1, 28, 28))
    np.testing.assert_array_equal(pixels[:, 0], images[ids])
    assert labels.tolist() == [row // 3 for row in ids]
    assert Path("data/val.rec").read_text() == "the user's own"
    shutil.rmtree("files")
    ensure_dataset("mnist", Path("data"))


def test_a_download_that_is_wrong_or_missing_leaves_nothing(mxtrain, mirror):
    write_idx_files()
    assert "does not match its SHA-256" in mxtrain("prepare", "mnist", "--mirror", mirror, status=2).stderr
    assert "HTTP 404" in mxtrain("prepare", "cifar10", "--mirror", mirror, status=2).stderr
    assert not [path for path in Path("data").rglob("*") if path.is_file()]


def test_offline_it_says_how_to_supply_the_files():
    with pytest.raises(InputError, match=r"(?s)cifar-10-binary.*prepare cifar10 --from FOLDER --out here.*quickstart"):
        ensure_dataset("cifar10", Path("here"))


@pytest.mark.parametrize("name", ["cifar10", "cifar100"])
def test_the_official_cifar_layout(mxtrain, name):
    Path("set").mkdir()
    files = (
        [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"] if name == "cifar10" else ["train", "test"]
    )
    planes = noise(32, 32).transpose(2, 0, 1)
    for file in files:
        Path(f"set/{file}.bin").write_bytes((b"\x07" if name == "cifar10" else b"\x02\x07") + planes.tobytes())
    Path("set/fine_label_names.txt").write_text("".join(f"fine{number}\n" for number in range(100)))
    shutil.make_archive(f"files/cifar-{name[5:]}-binary", "gztar", ".", "set")
    mxtrain("prepare", name, "--from", "files", "--out", "out")
    pixels, labels = stock_batch(1, "out/val.rec", data_shape=(3, 32, 32))
    np.testing.assert_array_equal(pixels[0], planes)
    assert (labels.tolist(), len(ids_of("out/train.rec"))) == ([7], len(files) - 1)
    assert open_source(path_imgrec="out/train.rec").info.class_names[7] == ("horse" if name == "cifar10" else "fine7")


@pytest.mark.parametrize("archive", [None, "zip", "xztar"])
def test_class_folders_pass_through_with_the_official_labels(mxtrain, archive):
    jpeg = encoded(noise(), ".jpg")
    for folder in ("train/ankle_boot", "train/Trouser", "test/Trouser"):
        Path("set/fashion", folder).mkdir(parents=True)
        Path("set/fashion", folder, "a.JPG").write_bytes(jpeg)
    mxtrain("prepare", "fashion_mnist", "--from", shutil.make_archive("set", archive, "set") if archive else "set")
    records = sorted(record[2:] for record in read_records(Path("data/fashion_mnist/train.rec")))
    assert records == [((1,), jpeg), ((9,), jpeg)]


def test_a_subset_is_balanced(mxtrain):
    write_idx_files()
    result = mxtrain("prepare", "mnist", "--from", "files", "--out", "out", "--subset", "20")
    assert result.stdout == "out/train.rec: 20 images\nout/val.rec: 4 images\n"
    assert open_source(path_imgrec="out/train.rec").info.class_counts == (2,) * 10


def test_bad_sources_are_named(mxtrain, monkeypatch):
    def error(source, name="mnist"):
        return mxtrain("prepare", name, "--from", source, "--out", "out", status=2).stderr

    write_idx_files()
    assert "did you mean cifar10" in error("files", "cifar-10")
    assert "nowhere: No such file" in error("nowhere")
    whole = Path(shutil.make_archive("set", "gztar", "files"))
    whole.write_bytes(whole.read_bytes()[:9000])
    assert "not a whole tar" in error(whole)
    Path("python").mkdir()
    Path("python/data_batch_1").touch()
    assert "fetch the binary version" in error("python", "cifar10")
    Path("files/t10k-labels-idx1-ubyte.gz").write_bytes(gzip.compress(b"short"))
    assert "t10k-labels-idx1-ubyte is not a whole IDX file" in error("files")
    Path("files/t10k-labels-idx1-ubyte.gz").write_bytes(gzip.compress(bytes(200_000)))
    monkeypatch.setattr(dataset_formats, "MAX_UNPACKED_BYTES", 100_000)
    assert "over the limit" in error("files")
    assert not list(Path("out").iterdir())


def test_the_sample_needs_no_network():
    ensure_dataset("fashion_mnist_sample", Path("here"))
    for split, count in (("train", 500), ("val", 100)):
        with np.load(f"here/{split}.npz") as arrays:
            assert (arrays["data"].shape, arrays["data"].dtype) == ((10 * count, 1, 28, 28), np.uint8)
            assert np.bincount(arrays["label"]).tolist() == [count] * 10
            assert tuple(arrays["class_names"]) == datasets.ORIGINS["fashion_mnist"].class_names
    assert "Zalando" in Path("here/LICENSE.txt").read_text()
    assert sum(path.stat().st_size for path in Path("here").iterdir()) < 3_000_000
