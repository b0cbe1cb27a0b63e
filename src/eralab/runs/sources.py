"""The source code that made a run: finding it, storing it in code.zip, and telling whether two runs share it."""

import ast
import hashlib
import io
import sys
import sysconfig
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from types import ModuleType

from eralab.runs.files import MOST_BYTES, reading

# These show results or start runs, and cannot change what a run computes.
REPORTING = (
    "eralab.api.",
    "eralab.app.",
    "eralab.callbacks.progress.",
    "eralab.callbacks.tracking.",
    "eralab.console.",
    "eralab.listing.",
    "eralab.loggers.",
    "eralab.reports.",
    "eralab.runs.log.",
    "eralab.sweeps.",
)

Sources = dict[str, bytes]  # by file, such as eralab/classifier.py
Versions = dict[str, list[bytes]]  # a file has several if it changed before the run was resumed

_read: dict[str, tuple[object, bytes]] = {}
_imported_by: dict[frozenset[str], set[str]] = defaultdict(set)


def loaded(targets: Iterable[str], before: set[str]) -> Sources:
    """The project's modules that training and these targets have loaded. `before` is sys.modules as the job began.

    Imports are followed from the targets, so a sweep's job is not charged with the modules of the jobs before it.
    """
    targets = frozenset(targets)
    _imported_by[targets] |= sys.modules.keys() - before  # which catches importlib.import_module
    waiting, seen, sources = ["eralab.training", *targets, *_imported_by[targets]], set(), {}
    while waiting:
        name = waiting.pop()
        if not name or name in seen or f"{name}.".startswith(REPORTING):
            continue
        seen.add(name)
        waiting.append(name.rpartition(".")[0])
        if (module := sys.modules.get(name)) and (file := _project_file(name, module)):
            source = _as_loaded(name, module, file)
            sources[name.replace(".", "/") + ("/__init__.py" if file.name == "__init__.py" else ".py")] = source
            waiting += _imports(source, module.__package__)
    return dict(sorted(sources.items()))


def _project_file(name: str, module: ModuleType) -> Path | None:
    """None for Python's own modules and for installed libraries, whose versions say what they are."""
    file = vars(module).get("__file__")
    if not (isinstance(file, str) and file.endswith(".py")) or name.partition(".")[0] in sys.stdlib_module_names:
        return None
    if f"{name}.".startswith("eralab.") or not file.startswith(_library_folders()):
        return Path(file) if Path(file).is_file() else None
    return None


@cache
def _library_folders() -> tuple[str, ...]:
    installed = (entry for entry in sys.path if entry and any(Path(entry).glob("*.dist-info")))
    return tuple(str(Path(entry, "_"))[:-1] for entry in (sysconfig.get_path("stdlib"), *installed))


def _as_loaded(name: str, module: ModuleType, file: Path) -> bytes:
    """An edit during a sweep does not reach the code in memory. A reload does, and gives the module a new spec."""
    load = module.__spec__ or module
    if name not in _read or _read[name][0] is not load:
        _read[name] = load, file.read_bytes()
    return _read[name][1]


@cache
def _imports(source: bytes, package: str | None) -> list[str]:
    names = []
    with suppress(SyntaxError, ImportError):  # the file was edited after it was loaded
        for node in _statements(ast.parse(source)):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                origin = resolve_name("." * node.level + (node.module or ""), package)
                names += [f"{origin}.{alias.name}" for alias in node.names]
    return names


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    for part in ("body", "orelse", "handlers", "finalbody", "cases"):
        for child in getattr(node, part, ()):
            yield from _statements(child)


@cache
def meaning(source: bytes) -> str:
    """A digest that comments, docstrings and layout do not change."""
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        tree = ast.parse(source)
        for node in _statements(tree):
            documented = isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef)
            if documented and ast.get_docstring(node) is not None:  # type: ignore[arg-type]
                del node.body[0]  # type: ignore[attr-defined]
        source = ast.dump(tree).encode()
    return hashlib.sha256(source).hexdigest()[:16]


def differing(first: Versions, second: Versions) -> list[str]:
    """The files that both have, and that parse differently."""
    shared = sorted(file for file in first.keys() & second.keys() if first[file] != second[file])
    return [file for file in shared if [*map(meaning, first[file])] != [*map(meaning, second[file])]]


def changed(recorded: Versions, current: Sources) -> list[str]:
    """The files that differ from a run's latest record. One that is not loaded is looked up where Python would."""
    now = {file: [current[file]] if file in current else _on_disk(file) for file in recorded}
    latest = {file: versions[-1:] for file, versions in recorded.items() if now[file]}
    return differing(latest, now)


def _on_disk(file: str) -> list[bytes]:
    paths = (Path(entry, file) for entry in [*sys.path, "."])
    return next(([path.read_bytes()] for path in paths if path.is_file()), [])


def merged(recorded: Versions, current: Sources) -> Versions:
    versions = {file: [source] for file, source in current.items()} | recorded
    for file in changed(recorded, current):
        if file in current:
            versions[file] = [*recorded[file], current[file]]
    return versions


def digest(versions: Versions) -> str:
    """Runs with the same digest have the same record, which spares `compare` opening each."""
    parts = (file.encode() + source for file in sorted(versions) for source in versions[file])
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:16]


def pack(versions: Mapping[str, list[bytes]]) -> bytes:
    """A later version of model.py is model.py.1, and so on."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for file, sources in versions.items():
            for number, source in enumerate(sources):
                archive.writestr(f"{file}.{number}" if number else file, source)
    return content.getvalue()


def unpack(path: Path) -> Versions:
    """Empty for a run that recorded no source."""
    versions: Versions = defaultdict(list)
    if not path.exists():
        return {}
    with reading(path):
        try:
            with zipfile.ZipFile(path) as archive:
                if sum(entry.file_size for entry in archive.infolist()) > MOST_BYTES:
                    raise ValueError(f"it unpacks to more than {MOST_BYTES:,} bytes.")
                for name in archive.namelist():
                    file = name if name.endswith(".py") else name.rpartition(".")[0]
                    if Path(file).is_absolute() or ".." in Path(file).parts:
                        raise ValueError(f"{file} is not a module's name.")
                    versions[file].append(archive.read(name))
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise ValueError(str(error)) from None
    return dict(versions)
