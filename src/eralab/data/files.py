"""`data=local`: the user's own files as a Dataset."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from eralab.arguments import Count
from eralab.data.cache import SPLITS, Stored, cached
from eralab.data.loader import Spec
from eralab.data.readers.base import Channels, Framing, Options, input_names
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
    ignore: Sequence[str | int] | str | int | None = None,
    keep: Sequence[str | int] | str | int | None = None,
    group: str | int | None = "auto",
    skip_unreadable: bool = False,
    model_size: tuple[int, ...] | None = None,
    framing: Framing | None = None,
    trained: Spec | None = None,
) -> Dataset:
    """conf/data/local.yaml explains the arguments. `trained` is what a stored run has recorded of these files."""
    if not path:
        raise UsageError("Say where the data is, with data.path=PATH.")
    options = Options(
        shape=tuple(shape) if shape else None,
        channels=channels,
        label=label,
        model_size=model_size,
        framing=None if shape else framing,
        ignore=listed(ignore),
        keep=listed(keep),
        group=group,
        skip_unreadable=skip_unreadable,
    )
    format_1 = trained is not None and not trained.audited
    if trained and format_1:
        options = replace(options, group=None, deep=False, columns=trained.columns, classes=trained.classes)
    splits, stored = read_splits(Path(path), options, [str(name) for name in classes] if classes else None)
    names_columns = options.ignore or options.keep or group not in ("auto", None) or label is not None
    if stored.layout is None and names_columns and not format_1:
        raise UsageError(f"data.label, ignore, keep and group name a table's columns, but no table was read in {path}.")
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
        columns=input_names(stored.layout),
        layout=None if format_1 else stored.layout,
        words=stored.words,
        framing=stored.framing,
        deep=not format_1,
        audited=not format_1,
    )


def listed(columns: Sequence[str | int] | str | int | None) -> tuple[str | int, ...]:
    return (columns,) if isinstance(columns, str | int) else tuple(columns or ())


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
