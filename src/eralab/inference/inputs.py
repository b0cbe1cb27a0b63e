"""Files, folders, tables and arrays as batches for a trained model, prepared as its training data was."""

import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from eralab.data.loader import Spec
from eralab.data.readers.base import Array, Options, Part
from eralab.data.readers.columns import Columns
from eralab.data.readers.finding import is_npz
from eralab.data.readers.idx import idx_part, is_idx
from eralab.data.readers.images import State, files_under, is_image, read_image
from eralab.data.readers.npz import read_npz
from eralab.data.readers.table import Table, is_table
from eralab.data.splits import check_range
from eralab.errors import UsageError
from eralab.inference.checkpoint import Trained

Paths = Sequence[str | os.PathLike[str]]


class Sample(NamedTuple):
    name: str
    values: Array | None  # None if it is blank or unreadable
    state: State = "as given"
    problem: str | None = None


def as_paths(inputs: Paths) -> list[Path]:
    return [Path(one).expanduser() for one in ([inputs] if isinstance(inputs, str | os.PathLike) else inputs)]


def reader_options(model: Trained, labelled: bool = False) -> Options:
    own = model.config.data.arguments
    label = own.get("label") if labelled else None
    return Options(model.spec.shape, own.get("channels", "auto"), label, columns=model.spec.columns)


def batches(model: Trained, inputs: Paths, raw: bool) -> Iterator[tuple[list[Sample], Tensor | None]]:
    """Some samples at a time, and the values of those that have any."""
    paths = as_paths(inputs)
    if missing := [path for path in paths if not path.exists()]:
        raise UsageError(f"There is no {missing[0]}.")
    if model.spec.peak is None:
        raise UsageError("This run's LightningDataModule prepares its own inputs, so eralab cannot read files for it.")
    size = max(min(256, 2**22 // int(np.prod(model.spec.shape))), 1)
    samples = _samples(model, paths, raw, size)
    while batch := list(islice(samples, size)):
        values = [sample.values for sample in batch if sample.values is not None]
        yield batch, torch.from_numpy(np.stack(values)) if values else None


def _samples(model: Trained, paths: Sequence[Path], raw: bool, size: int) -> Iterator[Sample]:
    spec, options = model.spec, reader_options(model)
    found = (source for path in paths for source in _sources(path, options))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for are_files, group in groupby(found, lambda source: isinstance(source, str)):
            while are_files and (files := list(islice(group, size))):
                check_range(np.full((1, 1, 1, 1), 255), spec.peak or 0, str(files[0]), "the training data")
                yield from pool.map(lambda file: _from_file(str(file), spec, raw), files)
            for part in () if are_files else group:
                assert isinstance(part, Part)
                yield from _from_arrays(part, spec, raw)


def _sources(path: Path, options: Options) -> Iterable[str | Part]:
    """Image files, and parts that hold many samples."""
    if path.is_dir():
        images = filter(is_image, files_under(path))
        if (first := next(images, None)) is None:
            raise UsageError(f"{path} holds no images. Name a .csv or .npz file itself.")
        yield first
        yield from images
    elif is_npz(path.name):
        yield from read_npz(path, options).parts()
    elif is_table(path.name):
        columns = Columns(Table(path), options, labelled=False)
        yield from [columns.numbers_part(None)] if columns.image is None else columns.image_paths()
    elif is_idx(path.name):
        yield idx_part(path, None, None, options)
    else:
        yield str(path)


def _from_arrays(part: Part, spec: Spec, raw: bool) -> Iterator[Sample]:
    place, done = part.place, 0
    for chunk in part.chunks():
        if not done:
            check_range(chunk, spec.peak or 0, place(0), "the training data")
        for index, values in enumerate(chunk, done):
            blank = spec.form and not raw and values.min() == values.max()
            yield Sample(place(index), None, "blank") if blank else Sample(place(index), values)
        done += len(chunk)


def _from_file(path: str, spec: Spec, raw: bool) -> Sample:
    try:
        values, state = read_image(path, spec.shape, None if raw else spec.form)
    except UsageError as error:
        return Sample(path, None, "unreadable", str(error))
    return Sample(path, None if state == "blank" else values, state)
