"""Files that survive a crash, and that may have come from a stranger."""

import os
import secrets
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import yaml

from eralab.errors import RunError, UsageError

MOST_BYTES = 2**28  # of any file of a run but its checkpoints
MOST_VALUES, DEEPEST = 1_000_000, 50  # in a stored configuration


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunError(f"Cannot write {path}: {error.strerror}. What was saved before is intact.") from None


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A crash leaves the old file or the new, and of two writers the later one wins whole."""
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def replace_file(path: Path, content: str | bytes | memoryview) -> None:
    with replacing(path) as file:
        file.write(content.encode(errors="backslashreplace") if isinstance(content, str) else content)


@contextmanager
def reading(path: Path, most_bytes: float = MOST_BYTES) -> Iterator[None]:
    """Turn whatever is wrong with a stored file into a message that names it."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):  # a pipe or a device could be read for ever
            raise ValueError("it is not a regular file.")
        if status.st_size > most_bytes:
            raise ValueError(f"it has more than {most_bytes:,} bytes.")
        yield
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError, yaml.YAMLError) as error:
        raise UsageError(f"{path} is damaged, or is not eralab's: {str(error).splitlines()[0]}") from None


def load_yaml(content: bytes) -> Any:
    """Aliases are refused before they are expanded, since nine lines of them can stand for a billion values."""
    loader, depth = getattr(yaml, "CSafeLoader", yaml.SafeLoader), 0
    harmless = len(content) < 8000 and b"*" not in content  # as nearly all are, which spares `ls` a third of its work
    for count, event in enumerate(() if harmless else yaml.parse(content, loader)):
        if isinstance(event, yaml.AliasEvent):
            raise ValueError(f"line {event.start_mark and event.start_mark.line + 1} has a YAML alias.")
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        _check_limits(count, depth)
    check_size(value := yaml.load(content, loader))
    return value


def check_size(value: object) -> None:
    """A pickle can repeat its parts as YAML's aliases do."""
    waiting, count = [(value, 0)], 0
    while waiting:
        value, depth = waiting.pop()
        if isinstance(value, dict | list | tuple):
            count += len(value)
            _check_limits(count, depth)
            items = value.values() if isinstance(value, dict) else value
            waiting += [(item, depth + 1) for item in items if isinstance(item, (dict, list, tuple))]


def _check_limits(count: int, depth: int) -> None:
    if count > MOST_VALUES or depth > DEEPEST:
        raise ValueError(f"it has more than {MOST_VALUES:,} values or {DEEPEST} levels.")


def contain(folder: Path, entries: Iterable[Path]) -> None:
    """Make sure that writing to these entries of a folder, or below them, changes nothing outside it."""
    for path in entries:
        if path.is_symlink():
            # W&B leaves this link to its own cache, and never writes through it.
            if path.name != "debug-core.log" and not Path(os.path.realpath(path)).is_relative_to(folder.resolve()):
                raise UsageError(f"{path} is a link that leads out of {folder}. Remove it, or put a copy in its place.")
        elif path.is_dir():
            contain(folder, path.iterdir())
        elif not path.is_file():
            if path.exists():
                raise UsageError(f"{path} is not a regular file. Remove it.")
        elif path.stat().st_nlink > 1 and path.suffix != ".ckpt":  # checkpoints are never changed in place
            with reading(path):
                replace_file(path, path.read_bytes())
