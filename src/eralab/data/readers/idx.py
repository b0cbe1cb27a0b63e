"""IDX files, the format of MNIST, gzipped or not."""

import gzip
import math
import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, cast

import numpy as np

from eralab.data.readers.base import Array, Options, Part, Reading, reading, some, split_within, stream
from eralab.data.readers.images import conformed
from eralab.errors import UsageError
from eralab.models.geometry import Shape, show

TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
BEST_COMPRESSION = 1032  # of gzip


def is_idx(name: str) -> bool:
    return bool(re.search(r"(idx\d?([-._]\w+)?|ubyte)(\.gz)?$", name, re.IGNORECASE))


@contextmanager
def _opened(path: Path) -> Iterator[tuple[IO[bytes], Shape, np.dtype[Any]]]:
    with reading(path), path.open("rb") as raw:
        packed = raw.peek(2)[:2] == b"\x1f\x8b"  # by content, since some browsers unpack a download but keep its name
        file = cast(IO[bytes], gzip.GzipFile(fileobj=raw)) if packed else raw
        magic = file.read(4)
        if len(magic) < 4 or any(magic[:2]) or magic[2] not in TYPES or not magic[3]:
            raise UsageError(f"{path} is not an IDX file: it does not begin as one.")
        if len(sizes := file.read(4 * magic[3])) < 4 * magic[3]:
            raise UsageError(f"{path} is cut short within its header.")
        shape, dtype = struct.unpack(f">{magic[3]}I", sizes), np.dtype(TYPES[magic[2]])
        if math.prod(shape) * dtype.itemsize > path.stat().st_size * (BEST_COMPRESSION if packed else 1):
            raise UsageError(f"{path} is cut short: its header claims {show(shape)} numbers, more than it can hold.")
        if not shape[0]:
            raise UsageError(f"{path} holds no samples.")
        yield file, shape, dtype


def idx_chunks(path: Path) -> Iterator[Array]:
    with _opened(path) as (file, shape, dtype):
        yield from stream(file, shape, dtype, path)


def idx_part(inputs: Path, labels: Path | None, split: str | None, options: Options) -> Part:
    with _opened(inputs) as (_, shape, _):
        count = shape[0]
    numbers = None if labels is None else np.concatenate(list(idx_chunks(labels)))
    if numbers is not None and numbers.shape not in ((count,), (count, 1)):
        raise UsageError(f"{inputs} holds {count:,} samples, but {labels} holds {show(numbers.shape)} labels.")

    def place(index: int) -> str:
        return f"{inputs}, sample {index}"

    def chunks() -> Iterator[Array]:
        return conformed(idx_chunks(inputs), options.shape, options.channels, place)

    names = None if numbers is None else [str(number) for number in numbers.ravel().tolist()]
    return Part(inputs, chunks, names, [split] * count, place)


def read_idx(root: Path, files: Sequence[Path], options: Options) -> Reading:
    found: dict[tuple[str | None, str], dict[str, Path]] = {}
    for file in files:
        role = "labels" if re.search(r"label|idx1", file.name, re.IGNORECASE) else "images"
        name = re.sub(r"\.gz$|[-._]", "", file.name.lower())  # torchvision and Kaggle keep several copies of each
        found.setdefault((split_within(str(file.relative_to(root))), role), {}).setdefault(name, file)
    pairs = []
    for split in dict.fromkeys(split for split, _ in found):
        for role in ("images", "labels"):
            if len(choices := [file.name for file in found.get((split, role), {}).values()]) != 1:
                has = f"has {some(choices)}" if choices else "has none"
                raise UsageError(f"{root} needs one IDX file of {f'{split} ' if split else ''}{role}, but {has}.")
        (images,), (labels,) = found[split, "images"].values(), found[split, "labels"].values()
        pairs.append((images, labels, split))
    used = [str(file) for pair in pairs for file in pair[:2]]
    return Reading(used, lambda: [idx_part(*pair, options) for pair in pairs])
