"""Files, folders, tables and arrays as batches for a trained model, prepared as its training data was."""

import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, groupby, islice, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from eralab.console import printable, tell
from eralab.data.audit import unseen_lines
from eralab.data.encoding import indexed
from eralab.data.files import listed
from eralab.data.loader import Spec
from eralab.data.readers.base import TABLES, Array, Options, Part
from eralab.data.readers.finding import open_table
from eralab.data.readers.idx import idx_part, is_idx
from eralab.data.readers.images import State, files_under, is_image, read_image
from eralab.data.readers.npz import read_npz
from eralab.data.splits import check_range
from eralab.errors import UsageError
from eralab.inference.checkpoint import Trained

Paths = Sequence[str | os.PathLike[str]]


class Sample(NamedTuple):
    name: str
    values: Array | None  # None if it is blank or unreadable
    state: State = "as given"
    problem: str | None = None
    identifier: str | None = None  # from a table's column


def as_paths(inputs: Paths) -> list[Path]:
    return [Path(one).expanduser() for one in ([inputs] if isinstance(inputs, str | os.PathLike) else inputs)]


def reader_options(model: Trained, labelled: bool = False) -> Options:
    own, spec = model.config.data.arguments, model.spec
    return Options(
        shape=None if spec.encoding else spec.shape,
        channels=own.get("channels", "auto"),
        label=own.get("label") if labelled else None,
        ignore=listed(own.get("ignore")),
        group=own.get("group", "auto") if spec.audited else None,
        skip_unreadable=own.get("skip_unreadable", False),
        deep=spec.deep,
        framing=spec.framing,
        layout=spec.layout,
        columns=spec.columns,
        classes=spec.classes,
    )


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
        for are_files, group in groupby(found, lambda source: not isinstance(source, Part)):
            while are_files and (files := list(islice(group, size))):
                yield from pool.map(lambda file: _from_file(file, spec, raw), files)
            for part in () if are_files else group:
                yield from _from_arrays(part, spec, raw)


def _sources(path: Path, options: Options) -> Iterable[Any]:
    """Image files, each with its identifier, and parts that hold many samples."""
    if path.is_dir():
        images = filter(is_image, files_under(path))
        if (first := next(images, None)) is None:
            raise UsageError(f"{path} holds no images. Name a .csv or .npz file itself.")
        yield from ((file, None) for file in chain([first], images))
    elif path.suffix.lower() in (".npz", ".npy"):
        yield from read_npz(path, options).parts()
    elif path.suffix.lower() in TABLES:
        table = open_table(path, options)
        part = table.part(options, None, labelled=False)
        for note in table.table.notes:
            tell(printable(note), "yellow")
        yield from [part] if table.image is None else zip_longest(table.files, part.identifiers or [])
    elif is_idx(path.name):
        yield idx_part(path, None, None, options)
    else:
        yield str(path), None


def _from_arrays(part: Part, spec: Spec, raw: bool) -> Iterator[Sample]:
    names, done = part.places(), 0
    for chunk in part.chunks():
        if not done:
            check_range(chunk, spec.peak or 0, part.place(0), "the training data")
        if spec.encoding:
            if part.layout is None and any("categories" in column for column in spec.encoding):
                raise UsageError(f"This run was trained on a table with categories, which {part.source} cannot hold.")
            if chunk[0].size != len(spec.encoding):
                raise UsageError(
                    f"{part.place(0)} has {chunk[0].size} numbers, but the model takes {len(spec.encoding)}."
                )
            chunk = indexed(chunk.reshape(len(chunk), -1).astype(np.float64), spec.encoding).numpy()
            for line in () if done else unseen_lines(chunk, spec.encoding):
                tell(printable(line), "yellow")
        for index, values in enumerate(chunk, done):
            sample = Sample(next(names), values, identifier=part.identifiers[index] if part.identifiers else None)
            blank = spec.form and not raw and values.min() == values.max()
            yield sample._replace(values=None, state="blank") if blank else sample
        done += len(chunk)


def _from_file(source: tuple[Any, str | None], spec: Spec, raw: bool) -> Sample:
    file, identifier = source
    try:
        values, state = read_image(file, spec.shape, None if raw else spec.form, spec.deep, spec.framing)
    except UsageError as error:
        return Sample(str(file), None, "unreadable", str(error), identifier)
    if values.dtype == np.uint8:
        check_range(np.full((1, 1, 1, 1), 255), spec.peak or 0, str(file), "the training data")
    return Sample(str(file), None if state == "blank" else values, state, None, identifier)
