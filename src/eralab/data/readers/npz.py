"""NumPy's .npz archives and folders of .npy files, under the names that Keras and MedMNIST use."""

import math
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from eralab.data.readers.base import (
    Array,
    Options,
    Part,
    Reading,
    are_on_one_scale,
    are_smooth,
    reading,
    some,
    split_named,
    stream,
    words_of,
)
from eralab.data.readers.images import conformed, is_litter
from eralab.errors import UsageError
from eralab.models.geometry import Shape, show

ROLES = {
    "inputs": {"x", "images", "image", "imgs", "inputs", "data", "signals", "volumes", "features"},
    "labels": {"y", "labels", "label", "targets", "target"},
}


def read_npz(path: Path, options: Options, split: str | None = None) -> Reading:
    """`split` is for arrays whose names give none."""
    with _root(path) as root:
        members = [entry.name for entry in root.iterdir() if entry.name.endswith(".npy") and not is_litter(entry.name)]
    if path.suffix == ".npy":
        members = [path.name]
    arrays: dict[tuple[str | None, str], str] = {}
    for member in members:
        words = words_of(member.removesuffix(".npy"))
        own = next(filter(None, map(split_named, words)), split)
        rest = {word.lower() for word in words if not split_named(word)}
        role = next((role for role, names in ROLES.items() if len(rest) == 1 and rest <= names), None)
        if role and arrays.setdefault((own, role), member) != member:
            raise UsageError(f"{path} holds both {arrays[own, role][:-4]} and {member[:-4]}. Keep one.")
    if len(members) == 1 and not arrays:
        arrays[split, "inputs"] = members[0]
    if not arrays or any((own, "inputs") not in arrays for own, _ in arrays):
        raise UsageError(
            f"{path} holds {some([member[:-4] for member in members], 8) or 'no arrays'}. Name the arrays x_train, "
            "y_train, x_test, ... or train_images, train_labels, ... or, for one split, x and y."
        )

    def parts() -> list[Part]:
        inputs = {own: member for (own, role), member in arrays.items() if role == "inputs"}
        settled = options
        if options.deep and not options.shape and options.channels == "auto":
            first = inputs.get("train") or next(iter(inputs.values()))
            settled = replace(options, channels="first") if _are_features(path, first) else options
        return [_part(path, member, arrays.get((own, "labels")), own, settled) for own, member in inputs.items()]

    unused = [member[:-4] for member in members if member not in arrays.values()]
    return Reading(
        sorted(str(path / one) for one in members) if path.is_dir() else [str(path)],
        parts,
        [f"Ignored in {path.name}: {some(unused)}."] if unused else [],
    )


@contextmanager
def _root(path: Path) -> Iterator[Any]:
    """What holds the arrays, with the interface of a folder."""
    with reading(path):
        if path.is_dir() or path.suffix == ".npy":
            yield path if path.is_dir() else path.parent
        else:
            with zipfile.ZipFile(path) as archive:
                yield zipfile.Path(archive)


@contextmanager
def _opened(path: Path, member: str) -> Iterator[tuple[IO[bytes], Shape, bool, np.dtype[Any]]]:
    where = f"{path}: {member[:-4]}"
    with _root(path) as root, (root / member).open("rb") as file:
        size = (root / member).stat().st_size if isinstance(root, Path) else root.root.getinfo(member).file_size
        try:
            read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
            shape, fortran, dtype = read_header(file)
        except ValueError as error:
            raise UsageError(f"{where} is damaged: {error}") from None
        if dtype.hasobject:
            raise UsageError(f"{where} holds pickled Python objects, which could run code. Save numbers or strings.")
        if math.prod(shape) * dtype.itemsize > size:
            raise UsageError(f"{where} is cut short: its header claims {show(shape)} values, more than it holds.")
        if not shape or min(shape) < 1:
            raise UsageError(f"{where} holds no samples.")
        yield file, shape, fortran, dtype


def _chunks(path: Path, member: str, kinds: str) -> Iterator[Array]:
    with _opened(path, member) as (file, shape, fortran, dtype):
        if dtype.kind not in kinds:
            raise UsageError(f"{path}: {member[:-4]} holds values of type {dtype}, which cannot be used.")
        if fortran:  # as pandas gives them: no sample is whole until the end
            flat = np.concatenate(list(stream(file, (math.prod(shape),), dtype, path)))
            yield flat.reshape(shape, order="F")
        else:
            yield from stream(file, shape, dtype, f"{path}: {member[:-4]}")


def _are_features(path: Path, member: str) -> bool:
    """Rows of numbers in different units are no signal, however long they are."""
    with _opened(path, member) as (_, shape, _, dtype):
        if len(shape) != 2 or shape[0] < 10 or shape[1] < 32 or dtype == np.uint8:
            return False
    rows = next(_chunks(path, member, "biuf")).astype(np.float64)
    with np.errstate(all="ignore"):  # NaN and infinity are refused later, with their place
        return not (are_smooth(rows) or are_on_one_scale(rows))


def _part(path: Path, inputs: str, labels: str | None, split: str | None, options: Options) -> Part:
    with _opened(path, inputs) as (_, shape, _, _):
        count = shape[0]

    def place(index: int) -> str:
        return f"{path}: {inputs[:-4]}[{index}]"

    def chunks() -> Iterator[Array]:
        return conformed(_chunks(path, inputs, "biuf"), options.shape, options.channels, place)

    return Part(path, chunks, _labels(path, labels, count) if labels else None, [split] * count, place)


def _labels(path: Path, member: str, count: int) -> list[str]:
    values, where = np.concatenate(list(_chunks(path, member, "biufSU"))), f"{path}: {member[:-4]}"
    if len(values) != count:
        raise UsageError(f"{where} holds {len(values):,} labels, but there are {count:,} samples.")
    if (values := values.reshape(count, -1)).shape[1] > 1:
        one_hot = ((values == 1).sum(1) == 1) & ((values == 0).sum(1) == values.shape[1] - 1)
        if not one_hot.all():
            raise UsageError(
                f"{where}[{one_hot.argmin()}] has several labels or none, but a sample needs exactly one class."
            )
        values = values.argmax(1)
    return [one.decode(errors="replace") if isinstance(one, bytes) else str(one) for one in values.ravel().tolist()]
