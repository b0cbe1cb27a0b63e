"""The public data sets. A source is any function that returns a Dataset.

`download` is false when someone else's run is opened. torchvision takes a second to import, so only those that need
it do.
"""

import contextlib
import sys
import zipfile
from collections.abc import Sequence
from functools import cache
from http.client import HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import numpy as np
import torch

from eralab.data.cache import cache_folder
from eralab.data.readers.idx import idx_chunks
from eralab.data.splits import Dataset, Split
from eralab.errors import RunError, UsageError


@cache
def mnist() -> Dataset:
    """The first 50,000 training digits train, the last 10,000 validate, and the official 10,000 test."""
    folder = Path(__file__).parent / "mnist_files"
    return _public(_idx(folder, "train"), _idx(folder, "t10k"), "0123456789", handwriting=True)


def fashion_mnist(download: bool = True) -> Dataset:
    from torchvision.datasets import FashionMNIST

    return _like_mnist(FashionMNIST, download, handwriting=False)


def kmnist(download: bool = True) -> Dataset:
    from torchvision.datasets import KMNIST

    return _like_mnist(KMNIST, download, handwriting=True)


def emnist(
    split: Literal["balanced", "byclass", "bymerge", "digits", "letters", "mnist"] = "balanced", download: bool = True
) -> Dataset:
    from torchvision.datasets import EMNIST

    with cache_folder("EMNIST") as folder:
        archive = _fetch(folder / "gzip.zip", [EMNIST.url], EMNIST.md5, download)
        with zipfile.ZipFile(archive) as packed, TemporaryDirectory(dir=folder) as scratch:
            packed.extractall(scratch, [name for name in packed.namelist() if f"emnist-{split}-" in name])
            parts = [_idx(Path(scratch, "gzip"), f"emnist-{split}-{name}", sideways=True) for name in ("train", "test")]
    first = int(split == "letters")  # whose labels count from 1
    for part in parts:
        part.labels -= first
    return _public(parts[0], parts[1], EMNIST.classes_split_dict[split][first:], handwriting=True)


def cifar10(download: bool = True) -> Dataset:
    from torchvision.datasets import CIFAR10

    with cache_folder("CIFAR10") as folder, contextlib.redirect_stdout(sys.stderr):
        _fetch(folder / CIFAR10.filename, [CIFAR10.url], CIFAR10.tgz_md5, download)
        # The archive is there by now, so this only unpacks it, and checks each file before it is unpickled.
        read = [CIFAR10(folder, train, download=True) for train in (True, False)]
    train, test = (Split(np.ascontiguousarray(one.data.transpose(0, 3, 1, 2)), one.targets) for one in read)
    return _public(train, test, read[0].classes, handwriting=False, held=len(train) // 10)


def _public(train: Split, test: Split, classes: Sequence[str], handwriting: bool, held: int = 0) -> Dataset:
    """The last training samples validate: as many as there are test samples, which is MNIST's custom and EMNIST's."""
    validates = torch.arange(len(train)) >= len(train) - (held or len(test))
    return Dataset(
        train=train.subset(~validates),
        val=train.subset(validates),
        test=test,
        classes=list(classes),
        handwriting=handwriting,
        public=True,
    )


def _idx(folder: Path, prefix: str, sideways: bool = False) -> Split:
    images, labels = (
        np.concatenate(list(idx_chunks(folder / f"{prefix}-{name}-ubyte.gz")))
        for name in ("images-idx3", "labels-idx1")
    )
    return Split(np.ascontiguousarray(images.swapaxes(1, 2) if sideways else images)[:, None], labels)


def _like_mnist(source: Any, download: bool, handwriting: bool) -> Dataset:
    with cache_folder(source.__name__) as folder:
        for name, md5 in source.resources:
            _fetch(folder / name, [mirror + name for mirror in source.mirrors], md5, download)
        return _public(_idx(folder, "train"), _idx(folder, "t10k"), source.classes, handwriting)


def _fetch(file: Path, urls: Sequence[str], md5: str, download: bool) -> Path:
    """The checksum is verified at every use, so a download that was cut short is never read."""
    from torchvision.datasets.utils import check_integrity, download_url

    if check_integrity(file, md5):
        return file
    by_hand = f"Fetch {urls[0]} by hand, and put it in {file.parent}."
    if not download:
        raise UsageError(
            f"{file.name} is not in the cache, and opening a run downloads nothing.\n{by_hand} Or add --trust."
        )
    for url in urls:
        print(f"Downloading {url}", file=sys.stderr)
        try:
            with TemporaryDirectory(dir=file.parent) as scratch:
                download_url(url, scratch, file.name, md5)
                return Path(scratch, file.name).replace(file)
        except (OSError, HTTPException) as error:
            cause = str(error)
        except RuntimeError:
            cause = "what arrived has the wrong checksum"
    raise RunError(f"Cannot download {file.name}: {cause}.\n{by_hand}")
