"""Which reader a path needs."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from eralab.data.readers.base import (
    TABLE_FOLDERS,
    TABLES,
    NotTextError,
    Options,
    Part,
    Reading,
    input_names,
    reading,
    some,
    split_within,
)
from eralab.data.readers.folders import read_folders
from eralab.data.readers.idx import is_idx, read_idx
from eralab.data.readers.images import files_under, is_litter
from eralab.data.readers.npz import read_npz
from eralab.errors import UsageError

KINDS = "folders of images, tables (.csv, .tsv, .txt, .data, .parquet), .npz or .npy arrays, or IDX files"


def open_table(path: Path, options: Options) -> Any:
    from eralab.data.readers.tables import Source  # and with it Arrow

    return Source(path, options)


def find(path: Path, options: Options, fewest_classes: int = 2) -> Reading:
    if not path.exists():
        raise UsageError(f"There is no {path}.")
    if path.is_file():
        if path.suffix.lower() in (*TABLES, ".npz"):
            return _read_files(path.parent, [path], options, alone=True)
        if is_idx(path.name) or path.suffix.lower() == ".npy":
            raise UsageError(f"Such files come in pairs, of inputs and labels. Give their folder, {path.parent}.")
        if re.search(r"\.(zip|tar|gz|tgz|bz2|xz|7z|rar)$", path.name, re.IGNORECASE):
            raise UsageError(f"{path} is an archive. Unpack it, and give what comes out.")
        raise UsageError(f"{path} is not a data set. eralab reads {KINDS}.")

    entries = _entries(path)
    folders = [entry for entry in entries if entry.is_dir()]
    in_splits = [entry for folder in folders if split_within(folder.name) for entry in _entries(folder)]
    beside = [entry for folder in folders if folder.name.lower() in TABLE_FOLDERS for entry in _entries(folder)]
    by_folder = read_folders(path, options, 2)
    if not (by_folder and options.classes and not options.deep):  # for a run of format 1, folders came first
        for files in (entries, in_splits, beside):
            if listings := [file for file in _tables(files) if _lists_images(file, options)]:
                with suppress(_Unlabelled):
                    return _read_files(path, listings, options, needs_labels=bool(by_folder))
    if by_folder:
        return by_folder
    for files in (entries, in_splits):
        if found := [file for file in files if file.suffix.lower() == ".npz"] or _tables(files, loose=False):
            return _read_files(path, found, options)
    if any(entry.suffix.lower() == ".npy" for entry in entries):
        return read_npz(path, options)
    if idx := [Path(file) for file in files_under(path) if is_idx(file)]:
        return read_idx(path, idx, options)
    if len(folders) == 1:  # as an unpacked archive leaves it
        with suppress(_Nothing):
            return find(folders[0], options)
    if fewest_classes < 2 and (single := read_folders(path, options, fewest_classes)):
        return single
    if loose := _tables(entries):
        return _read_files(path, loose, options)
    raise _Nothing(
        f"{path} holds no data set. eralab reads {KINDS}, with at least two classes.\n"
        "Images need a folder for each class, a table of labels, or names such as cat.0.jpg."
    )


class _Nothing(UsageError):
    pass


class _Unlabelled(UsageError):
    pass


def _entries(folder: Path) -> list[Path]:
    with reading(folder):
        return sorted(entry for entry in folder.iterdir() if not is_litter(entry.name))


def _tables(files: Sequence[Path], loose: bool = True) -> list[Path]:
    """`loose` takes in .txt and .data files, which may be anything."""
    tables = [file for file in files if file.suffix.lower() in (TABLES if loose else TABLES[:3]) and file.is_file()]
    return [file for file in tables if not re.search("readme|licen[cs]e|submission", file.name, re.IGNORECASE)]


def _lists_images(file: Path, options: Options) -> bool:
    try:
        source = open_table(file, options)
    except UsageError as error:
        if isinstance(error, NotTextError) and file.suffix.lower() == ".csv":  # it may well hold the labels
            raise
        return False  # a stray file
    return source.image is not None and source.table.width > 1


def _read_files(
    root: Path, files: Sequence[Path], options: Options, alone: bool = False, needs_labels: bool = False
) -> Reading:
    """One file, or one for each split, such as train.csv and test.csv. A split may come in numbered shards."""
    chosen: dict[Path, str | None] = {
        file: split for file in files if (split := split_within(str(file.relative_to(root))))
    }
    if len(files) == 1:
        chosen = {files[0]: None if alone else chosen.get(files[0])}
    stems = {(split, re.sub(r"-\d+-of-\d+.*", "", str(file))) for file, split in chosen.items()}
    if not chosen or len(stems) > len(set(chosen.values())):
        raise UsageError(
            f"{root} holds {some([file.name for file in files], 6)}. "
            "Give one file with both inputs and labels, or one for each split, with train, val or test in its name."
        )
    chosen = dict(sorted(chosen.items(), key=lambda pair: pair[1] != "train"))
    tables = {file: open_table(file, options) for file in chosen if file.suffix.lower() != ".npz"}
    readings = {
        file: tables[file].reading(options, split) if file in tables else read_npz(file, options, split)
        for file, split in chosen.items()
    }

    def parts() -> list[Part]:
        read, followed = list[Part](), options
        for file, split in chosen.items():
            read += [tables[file].part(followed, split)] if file in tables else readings[file].parts()
            if read[0].layout and not followed.layout:
                followed = replace(options, layout=read[0].layout, columns=input_names(read[0].layout))
        return read

    if needs_labels and parts()[0].labels is None:
        raise _Unlabelled
    notes = [note for one in readings.values() for note in one.notes]
    if ignored := [file.name for file in files if file not in chosen]:
        notes.append(f"Ignored, as no split is in the name: {some(ignored)}.")
    return Reading([file for one in readings.values() for file in one.files], parts, notes)
