"""Users' data, read once into one array on disk and memory-mapped from then on."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from filelock import FileLock
from platformdirs import user_cache_path
from rich.console import Console
from rich.progress import Progress

from eralab.data.readers.base import SPLIT_WORDS, Array, Options, Part, Reading, reading
from eralab.data.readers.labels import in_order, tidied
from eralab.data.splits import Split, check_range
from eralab.errors import RunError, UsageError
from eralab.models.geometry import Shape, show

VERSION = 2  # raise it when a reader changes what it gives
SPLITS = [*SPLIT_WORDS, None]


@dataclass(frozen=True)
class Stored:
    samples: Split  # all of them, in the files' order
    splits: Array  # each sample's, as an index into SPLITS
    classes: Sequence[str]
    notes: list[str]
    columns: Sequence[str] | None
    files: list[str]


@contextmanager
def cache_folder(*names: str) -> Iterator[Path]:
    """A folder in the user's cache, for this process alone while the block lasts."""
    folder = Path(os.getenv("ERALAB_CACHE") or user_cache_path("eralab"), *names).expanduser()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".lock"):
            yield folder
    except OSError as error:
        raise RunError(f"Cannot use the cache in {folder}: {error.strerror}. ERALAB_CACHE moves it.") from None


def cached(source: Path, found: Reading, options: Options) -> Stored:
    with cache_folder("arrays", _digest(VERSION, str(source), options)) as home:
        folder = home / _digest(*map(_state, found.files))
        if not (folder / "about.json").exists():
            for outdated in home.glob("[!.]*"):  # a job that has it mapped keeps its copy until it ends
                shutil.rmtree(outdated, ignore_errors=True)
            folder.mkdir()
            try:
                _store(found, folder, keep_channels=bool(options.shape))
            except BaseException:
                shutil.rmtree(folder, ignore_errors=True)
                raise
        about = json.loads((folder / "about.json").read_bytes())
        labels, splits, digests = np.load(folder / "samples.npy")
        inputs = np.memmap(folder / "inputs", about["dtype"], "r", shape=tuple(about["shape"]))
    notes = found.notes + about["notes"]
    return Stored(Split(inputs, labels, digests), splits, about["classes"], notes, found.columns, found.files)


def _digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode(errors="backslashreplace")).hexdigest()[:24]


def _state(file: str) -> tuple[object, ...]:
    with reading(file):
        status = os.stat(file)  # noqa: PTH116 (thrice as quick)
    return file, status.st_size, status.st_mtime_ns, status.st_ctime_ns  # copying can keep the first two


def _store(found: Reading, folder: Path, keep_channels: bool) -> None:
    everything = found.parts()
    parts = [part for part in everything if part.labels is not None]
    unlabelled = [part for part in everything if part.labels is None]
    if needed := [part for part in unlabelled if not parts or part.splits[0] == "train"]:
        raise UsageError(f"{needed[0].source} has no labels. In a table, name their column `label`, or set data.label.")
    names = [name for part in parts for name in tidied(part.labels or [], part.place, part.source.is_file())]
    classes = in_order(set(names))
    index = {name: number for number, name in enumerate(classes)}
    labels = np.array([index[name] for name in names])
    splits = np.array([SPLITS.index(split) for part in parts for split in part.splits])

    inputs = _write(parts, folder / "inputs", len(labels), keep_channels)
    with (folder / "samples.npy").open("wb") as file:
        np.save(file, np.stack([labels, splits, Split(inputs, labels).digests.numpy()]))
        file.flush()
        os.fsync(file.fileno())
    notes = [f"Ignored, as it has no labels: the {part.splits[0]} data in {part.source.name}." for part in unlabelled]
    about = {"dtype": inputs.dtype.name, "shape": inputs.shape, "classes": classes, "notes": notes}
    (folder / "about.partial").write_text(json.dumps(about))
    (folder / "about.partial").rename(folder / "about.json")  # which says that the rest is whole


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
