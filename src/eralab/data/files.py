"""`data=local`: the user's own files as a Dataset."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from eralab.arguments import Count
from eralab.data.cache import SPLITS, Stored, cached
from eralab.data.readers.base import Channels, Options
from eralab.data.readers.finding import find
from eralab.data.readers.labels import positions
from eralab.data.splits import Dataset, Split
from eralab.errors import UsageError


def local(
    path: str | None,
    shape: Sequence[Count] | None = None,
    channels: Channels = "auto",
    label: str | int | None = None,
    classes: Sequence[str | int] | None = None,
    handwriting: bool | None = None,
    model_size: tuple[int, ...] | None = None,
) -> Dataset:
    """conf/data/local.yaml explains the arguments."""
    if not path:
        raise UsageError("Say where the data is, with data.path=PATH.")
    options = Options(tuple(shape) if shape else None, channels, label, model_size)
    splits, stored = read_splits(Path(path), options, [str(name) for name in classes] if classes else None)
    if None in splits and "train" in splits:
        raise UsageError(f"Some samples in {path} belong to a split and some to none.")
    if not (train := splits.get("train") or splits.get(None)):
        raise UsageError(f"{path} has no training samples, only {' and '.join(map(str, splits))}.")
    return Dataset(
        train=train,
        val=splits.get("val"),
        test=splits.get("test"),
        classes=stored.classes,
        handwriting=handwriting,
        notes=stored.notes,
        columns=stored.columns,
    )


def read_splits(
    path: Path, options: Options, classes: Sequence[str] | None, fewest_classes: int = 2
) -> tuple[dict[str | None, Split], Stored]:
    """The splits that the files have, under None if they have none, and what else is known of them."""
    path = path.expanduser().resolve()
    stored = cached(path, find(path, options, fewest_classes), options)
    samples = stored.samples
    if classes:
        samples.labels = torch.tensor(positions(stored.classes, classes, path))[samples.labels]
    chosen = {name: torch.from_numpy(stored.splits == number) for number, name in enumerate(SPLITS)}
    splits = {name: samples.subset(mask).interleaved() for name, mask in chosen.items() if mask.any()}
    return splits, replace(stored, classes=classes or stored.classes)
