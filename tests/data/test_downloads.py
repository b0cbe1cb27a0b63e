"""torchvision's downloads, from a server on loopback."""

import hashlib
import http.server
import io
import os
import pickle
import shutil
import tarfile
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from torchvision import datasets

import eralab
from eralab import RunError, UsageError, data

from files import idx, samples
from helpers import HAS_REPORTS, TOY

TRAIN, TEST = samples(90, (1, 8, 6)), samples(15, (1, 8, 6), seed=2)


def md5(content):
    return hashlib.md5(content).hexdigest()


@pytest.fixture
def server(monkeypatch):
    files, fetched = {}, []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200 if self.path[1:] in files else 404)
            self.end_headers()

        def do_GET(self):
            fetched.append(self.path[1:])
            self.do_HEAD()
            self.wfile.write(files.get(self.path[1:], b""))

        def log_message(self, *arguments):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{running.server_address[1]}/"
        for prefix, (inputs, labels) in {"train": TRAIN, "t10k": TEST}.items():
            files |= {
                f"{prefix}-images-idx3-ubyte.gz": idx(inputs[:, 0]),
                f"{prefix}-labels-idx1-ubyte.gz": idx(labels),
            }
        for source in (datasets.FashionMNIST, datasets.KMNIST):
            monkeypatch.setattr(source, "mirrors", [url])
            monkeypatch.setattr(source, "resources", [(name, md5(content)) for name, content in files.items()])
        yield SimpleNamespace(url=url, files=files, fetched=fetched)
        running.shutdown()


@pytest.mark.parametrize(("source", "first"), [(data.fashion_mnist, "T-shirt/top"), (data.kmnist, "o")])
def test_jobs_that_start_together_download_once(server, source, first):
    with ThreadPoolExecutor(4) as pool:
        loaded = list(pool.map(lambda _: source(), range(4)))
    assert len(server.fetched) <= 2 * len(server.files)  # torchvision asks once more, to follow redirects
    for dataset in loaded:
        assert ([len(split) for split in dataset.splits.values()], dataset.classes[0]) == ([75, 15, 15], first)
        assert np.array_equal(dataset.val.gather(slice(None))[0], TRAIN[0][75:])


def test_a_download_cut_short_or_missing_says_where_to_put_the_file(server):
    name, folder = "t10k-images-idx3-ubyte.gz", Path(os.environ["ERALAB_CACHE"], "FashionMNIST")
    whole = server.files.pop(name)
    with pytest.raises(RunError, match=f"404.*\nFetch {server.url}{name} by hand, and put it in {folder}"):
        data.fashion_mnist()
    server.files[name] = whole[:-20]
    with pytest.raises(RunError, match="wrong checksum"):
        data.fashion_mnist()
    assert not (folder / name).exists()
    (folder / name).write_bytes(whole)
    assert len(data.fashion_mnist().test) == 15


def test_opening_a_run_downloads_nothing_unless_it_is_trusted(server):
    run = eralab.Run(eralab.train([*TOY[1:], "data=fashion_mnist", "+data.download=true"]).path)
    shutil.rmtree(os.environ["ERALAB_CACHE"])
    server.fetched.clear()
    for action in (run.evaluate, run.resume):
        with pytest.raises(UsageError, match="opening a run downloads nothing"):
            action()
    assert not HAS_REPORTS or "downloads nothing" in run.report().read_text()
    assert not server.fetched
    assert eralab.Run(run.path, trust=True).evaluate()["acc"] == run.summary["test/acc"]


def test_emnist_is_turned_upright_and_its_letters_count_from_zero(server, monkeypatch):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, (inputs, labels) in {"train": TRAIN, "test": TEST}.items():
            archive.writestr(f"gzip/emnist-letters-{name}-images-idx3-ubyte.gz", idx(inputs[:, 0].swapaxes(1, 2)))
            archive.writestr(f"gzip/emnist-letters-{name}-labels-idx1-ubyte.gz", idx(labels + 1))
    server.files["gzip.zip"] = content.getvalue()
    monkeypatch.setattr(datasets.EMNIST, "url", server.url + "gzip.zip")
    monkeypatch.setattr(datasets.EMNIST, "md5", md5(content.getvalue()))
    dataset = data.emnist("letters")
    assert (dataset.classes[0], len(dataset.classes)) == ("a", 26)
    assert all(map(np.array_equal, dataset.test.gather(slice(None)), TEST, strict=True))


def test_cifar10_keeps_its_colours(server, monkeypatch):
    inputs, labels = samples(20, (3, 32, 32))
    batch = pickle.dumps({"data": inputs.reshape(20, -1), "labels": labels.tolist()})
    meta, content = pickle.dumps({"label_names": ["a", "b", "c"]}), io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as archive:
        for name, member in {"batch": batch, "batches.meta": meta}.items():
            entry = tarfile.TarInfo(f"cifar-10-batches-py/{name}")
            entry.size = len(member)
            archive.addfile(entry, io.BytesIO(member))
    server.files["cifar"] = content.getvalue()
    lists = dict.fromkeys(["train_list", "test_list"], (("batch", md5(batch)),))
    changes = {
        "url": server.url + "cifar",
        "tgz_md5": md5(content.getvalue()),
        "meta": datasets.CIFAR10.meta | {"md5": md5(meta)},
    }
    for key, value in (lists | changes).items():
        monkeypatch.setattr(datasets.CIFAR10, key, value)
    dataset = data.cifar10()
    assert [len(split) for split in dataset.splits.values()] == [18, 2, 20]
    assert np.array_equal(dataset.test.inputs, inputs)
