"""Users' data, read once into one array on disk and memory-mapped from then on."""

import hashlib
import json
import os
import shutil
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import compress, islice
from pathlib import Path

import numpy as np
import torch
from platformdirs import user_cache_path
from rich.console import Console
from rich.progress import Progress

from eralab.data.readers.base import SPLIT_WORDS, Array, Framing, Layout, Options, Part, Reading, reading, some
from eralab.data.readers.labels import in_order, tidied
from eralab.data.splits import Split, check_range
from eralab.errors import RunError, UsageError
from eralab.locks import lock_for
from eralab.models.geometry import Shape, show

VERSION = 6  # raise it when a reader changes what it gives
LONGEST_NAME = 500  # of a sample, since the longest sets the room for all
SPLITS = [*SPLIT_WORDS, None]


@dataclass(frozen=True)
class Stored:
    samples: Split  # all of them, in the files' order
    splits: Array  # each sample's, as an index into SPLITS; -1 if it is left out
    classes: Sequence[str]
    notes: list[str]
    layout: Layout | None
    words: list[str]
    files: list[str]
    framing: Framing | None


@contextmanager
def cache_folder(*names: str) -> Iterator[Path]:
    """A folder in the user's cache, for this process alone while the block lasts."""
    folder = Path(os.getenv("ERALAB_CACHE") or user_cache_path("eralab"), *names).expanduser()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as held:
            with suppress(OSError):  # a cache that nobody can write needs no lock
                held.enter_context(lock_for(folder / ".lock"))
            yield folder
    except OSError as error:
        raise RunError(f"Cannot use the cache in {folder}: {error.strerror}. ERALAB_CACHE moves it.") from None


def cached(source: Path, found: Reading, options: Options) -> Stored:
    with cache_folder("arrays", _digest(VERSION, str(source), options)) as home:
        folder = home / _digest(*map(_state, found.files))
        with suppress(OSError, ValueError, EOFError, KeyError, TypeError):  # it is missing or damaged
            return _load(found, folder)
        for outdated in home.glob("[!.]*"):  # a job that has it mapped keeps its copy until it ends
            shutil.rmtree(outdated, ignore_errors=True)
        folder.mkdir()
        try:
            _store(found, folder, options, source)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        return _load(found, folder)


def _load(found: Reading, folder: Path) -> Stored:
    about = json.loads((folder / "about.json").read_bytes())
    for name, (changed, checksum) in about["files"].items():
        # A copy of the cache has other times, so then the content must tell.
        if (folder / name).stat().st_ctime_ns != changed and _checksum(folder / name) != checksum:
            raise ValueError(f"{name} is damaged")
    labels, splits, groups, digests = np.load(folder / "samples.npy")
    inputs = np.memmap(folder / "inputs", about["dtype"], "r", shape=tuple(about["shape"]))
    samples = Split(inputs, labels, digests, raw=about["dtype"] == "float64")
    samples.names = np.load(folder / "names.npy", mmap_mode="r")
    samples.groups = torch.from_numpy(groups) if (groups >= 0).any() else None
    return Stored(
        samples,
        splits,
        about["classes"],
        found.notes + about["notes"],
        about["layout"],
        about["words"],
        found.files,
        about["framing"],
    )


def _checksum(path: Path) -> int:
    value = 0
    with path.open("rb") as file:
        while block := file.read(2**24):
            value = zlib.crc32(block, value)
    return value


def _digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode(errors="backslashreplace")).hexdigest()[:24]


def _state(file: str) -> tuple[object, ...]:
    with reading(file):
        status = os.stat(file)  # noqa: PTH116 (thrice as quick)
    return file, status.st_size, status.st_mtime_ns, status.st_ctime_ns  # copying can keep the first two


def _store(found: Reading, folder: Path, options: Options, source: Path) -> None:
    everything = found.parts()
    parts = [part for part in everything if part.labels is not None]
    unlabelled = [part for part in everything if part.labels is None]
    if needed := [part for part in unlabelled if not parts or part.splits[0] == "train"]:
        raise UsageError(f"{needed[0].source} has no labels. In a table, name their column `label`, or set data.label.")
    names = [
        name
        for part in parts
        for name in tidied(part.labels or [], part.place, part.source.is_file(), options.classes or ())
    ]
    splits = np.array([SPLITS.index(split) for part in parts for split in part.splits])
    notes = [note for part in parts for note in part.notes]
    notes += [f"Ignored, as it has no labels: the {part.splits[0]} data in {part.source.name}." for part in unlabelled]
    notes += _set_aside_strangers(names, splits)
    classes = in_order({name for name, split in zip(names, splits.tolist(), strict=True) if split >= 0})
    index = {name: number for number, name in enumerate(classes)}
    labels = np.array([index.get(name, 0) for name in names])
    groups = np.concatenate([np.full(len(part.splits), -1) if part.groups is None else part.groups for part in parts])

    inputs = _write(parts, folder / "inputs", len(labels), keep_channels=bool(options.shape))
    notes += _set_aside_unreadable(parts, splits, options.skip_unreadable)
    digests = Split(inputs, labels, raw=inputs.dtype == np.float64).digests.numpy()
    arrays = {"samples.npy": np.stack([labels, splits, groups, digests]), "names.npy": _sample_names(parts, source)}
    for name, array in arrays.items():
        with (folder / name).open("wb") as file:
            np.save(file, array)
            file.flush()
            os.fsync(file.fileno())
    about = {
        "dtype": inputs.dtype.name,
        "shape": inputs.shape,
        "classes": classes,
        "notes": notes,
        "layout": parts[0].layout,
        "framing": parts[0].framing,
        "words": sorted({word for part in parts for word in part.words}),
        "files": {name: [(folder / name).stat().st_ctime_ns, _checksum(folder / name)] for name in ("inputs", *arrays)},
    }
    (folder / "about.partial").write_text(json.dumps(about))
    (folder / "about.partial").rename(folder / "about.json")  # which says that the rest is whole


def _sample_names(parts: Sequence[Part], source: Path) -> Array:
    """A table's identifiers, or else each sample's place, seen from the data's folder."""
    root, names = f"{source if source.is_dir() else source.parent}{os.sep}", list[bytes]()
    for part in parts:
        places = part.identifiers or islice(part.places(), len(part.splits))
        names += (place.removeprefix(root)[:LONGEST_NAME].encode(errors="backslashreplace") for place in places)
    return np.array(names)


def _set_aside_strangers(names: list[str], splits: Array) -> Iterator[str]:
    """A split that shares no class with training, such as test/unknown/, cannot be scored."""
    found = {split: set(compress(names, (splits == number).tolist())) for number, split in enumerate(SPLITS)}
    for split in ("val", "test"):
        if found["train"] and found[split] and not found["train"] & found[split]:
            splits[splits == SPLITS.index(split)] = -1
            yield f"Set aside, as it shares no class with training: the {split} split, of {some(sorted(found[split]))}."


def _set_aside_unreadable(parts: Sequence[Part], splits: Array, allowed: bool) -> Iterator[str]:
    start, causes, names = 0, [], []
    for part in parts:
        for index, cause in sorted(part.unreadable.items()):
            if splits[start + index] >= 0:
                splits[start + index] = -1
                causes.append(cause)
                names.append(part.place(index))
        start += len(part.splits)
    if causes and not allowed:
        lines = "".join(f"\n  {cause}" for cause in causes)
        raise UsageError(
            f"{len(causes):,} of the images cannot be read:{lines}\nMend them, or add data.skip_unreadable=true."
        )
    if causes:
        yield f"Skipped {len(causes):,} unreadable images: {some(names, 10)}."


def _write(parts: Sequence[Part], path: Path, count: int, keep_channels: bool) -> Array:
    """Each chunk goes to disk as compactly as it can. Only if they then differ is the file written again."""
    written: list[tuple[np.dtype[np.generic], Shape]] = []
    console, usual, peak = Console(stderr=True), None, None
    with path.open("wb") as file, Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Reading the data", total=count)
        for part in parts:
            for number, chunk in enumerate(part.chunks()):
                if number == 0:
                    peak = float(np.abs(chunk).max()) if peak is None else peak
                    check_range(chunk, peak, part.place(0), parts[0].place(0))
                if (usual := usual or chunk.shape[1:]) != chunk.shape[1:]:
                    raise UsageError(
                        f"{part.place(0)} is {show(chunk.shape[1:])}, but {parts[0].place(0)} is {show(usual)}."
                    )
                if not keep_channels and chunk.ndim == 4 and chunk.shape[1] == 3 and (chunk == chunk[:, :1]).all():
                    chunk = chunk[:, :1]  # grey, though saved as colour
                file.write(np.ascontiguousarray(chunk).data)
                written.append((chunk.dtype, chunk.shape))
                bar.advance(task, len(chunk))
        file.flush()
        os.fsync(file.fileno())
    dtype, shape = np.result_type(*{kind for kind, _ in written}), max(size[1:] for _, size in written)
    if len({(kind, size[1:]) for kind, size in written}) > 1:
        with path.open("rb") as narrow, path.with_name("wide").open("wb") as wide:
            for kind, size in written:
                chunk = np.fromfile(narrow, kind, np.prod(size)).reshape(size)
                wide.write(np.ascontiguousarray(np.broadcast_to(chunk, (len(chunk), *shape)), dtype).data)
            wide.flush()
            os.fsync(wide.fileno())
        path.with_name("wide").replace(path)
    return np.memmap(path, dtype, "r", shape=(count, *shape))
