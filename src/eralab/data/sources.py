"""The data sets that ship with eralab. A source is any function that returns a Dataset."""

import gzip
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from eralab.data.splits import Dataset, Split


@cache
def mnist() -> Dataset:
    """The first 50,000 training digits train, the last 10,000 validate, and the official 10,000 test."""

    def read(part: str) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
        images, labels = (
            np.frombuffer(bytearray(gzip.decompress(path.read_bytes())), np.uint8)
            for path in sorted((Path(__file__).parent / "mnist_files").glob(f"{part}-*.gz"))
        )
        return images[16:].reshape(-1, 1, 28, 28), labels[8:]  # past the IDX headers

    images, labels = read("train")
    return Dataset(
        train=Split(images[:50_000], labels[:50_000]),
        val=Split(images[50_000:], labels[50_000:]),
        test=Split(*read("t10k")),
        classes=[str(digit) for digit in range(10)],
    )
