"""Which reader a path needs."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from eralab.data.readers.base import Options, Reading, reading, some, split_within
from eralab.data.readers.columns import read_csv
from eralab.data.readers.folders import read_folders
from eralab.data.readers.idx import is_idx, read_idx
from eralab.data.readers.images import files_under, is_litter
from eralab.data.readers.npz import read_npz
from eralab.data.readers.table import is_table
from eralab.errors import UsageError

KINDS = "a folder of images for each class, .csv or .npz files, or IDX files"


def is_npz(name: str) -> bool:
    return name.lower().endswith(".npz")


def find(path: Path, options: Options, fewest_classes: int = 2) -> Reading:
    if not path.exists():
        raise UsageError(f"There is no {path}.")
    if path.is_file():
        if is_table(path.name) or is_npz(path.name):
            return _read_file(path, options, None)
        if is_idx(path.name):
            raise UsageError(f"IDX files come in pairs. Give their folder, {path.parent}.")
        raise UsageError(f"{path} is not a data set. eralab reads {KINDS}.")
    if found := read_folders(path, options, 2):
        return found
    with reading(path):
        entries = sorted(entry for entry in path.iterdir() if not is_litter(entry.name))
    for matches in (is_npz, is_table):
        if files := [entry for entry in entries if matches(entry.name) and entry.is_file()]:
            return _read_files(path, files, options)
    if idx := [Path(file) for file in files_under(path) if is_idx(file)]:
        return read_idx(path, idx, options)
    if len(folders := [entry for entry in entries if entry.is_dir()]) == 1:  # as an unpacked archive leaves it
        try:
            return find(folders[0], options)
        except _Nothing:
            pass
    if fewest_classes < 2 and (found := read_folders(path, options, fewest_classes)):
        return found
    raise _Nothing(f"{path} holds no data set. eralab reads {KINDS}, with at least two classes.")


class _Nothing(UsageError):
    pass


def _read_file(path: Path, options: Options, split: str | None) -> Reading:
    return (read_npz if is_npz(path.name) else read_csv)(path, options, split)


def _read_files(root: Path, files: Sequence[Path], options: Options) -> Reading:
    """One file for each split, such as train.csv and test.csv."""
    chosen = {file: split for file in files if (split := split_within(file.stem))}
    if len(files) == 1:
        return _read_file(files[0], options, chosen.get(files[0]))
    if not chosen or len(set(chosen.values())) < len(chosen):
        raise UsageError(
            f"{root} holds {some([file.name for file in files], 6)}. "
            "Give one file, or have one with train, val or test in its name for each split."
        )
    train = next((_read_file(file, options, split) for file, split in chosen.items() if split == "train"), None)
    if train and not options.columns:
        options = replace(options, columns=train.columns)
    readings = [
        train if train and split == "train" else _read_file(file, options, split) for file, split in chosen.items()
    ]
    notes = [note for one in readings for note in one.notes]
    if ignored := [file.name for file in files if file not in chosen]:
        notes.append(f"Ignored, as no split is in the name: {some(ignored)}.")
    return Reading(
        [file for one in readings for file in one.files],
        lambda: [part for one in readings for part in one.parts()],
        notes,
        options.columns,
    )
