"""A run folder: its files, its lock, and the rule for who may train into it."""

import csv
import io
import json
import os
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml
from filelock import Timeout

from eralab.config.identity import differences, list_differences, with_recorded_values
from eralab.config.schema import Config
from eralab.errors import RunError, UsageError
from eralab.locks import LEASE_SECONDS, take
from eralab.runs import sources
from eralab.runs.files import contain, load_yaml, reading, replace_file
from eralab.runs.migrations import FORMAT, comparable_fingerprint, migrate_config, migrate_summary

COLUMNS = ("epoch", "era", "lr", "momentum", "train/loss", "train/acc", "val/loss", "val/acc", "seconds")

WRITTEN = (
    "train.log",
    "steps.csv",
    ".lock*",
    "checkpoints",
    "predictions",
    "pictures",
    "figures",
    "wandb",
    "tensorboard",
    "*-profile*",
)

Row = dict[str, Any]  # one epoch, by column; None where nothing was measured


def check_format(version: object, path: Path) -> None:
    if not isinstance(version, int):
        raise UsageError(f"{path} was not written by eralab.")
    if version > FORMAT:
        raise UsageError(f"{path} has the newer format {version}; this eralab reads up to {FORMAT}. Upgrade eralab.")


class RunFolder:
    @classmethod
    def around(cls, checkpoint: Path) -> RunFolder | None:
        """The run that a checkpoint lies in."""
        folder = cls(checkpoint.absolute().parent.parent)
        return folder if checkpoint.absolute().parent == folder.best.parent and folder.config_file.exists() else None

    def __init__(self, path: Path) -> None:
        self.path = path
        self.config_file = path / "config.yaml"
        self.summary_file = path / "summary.json"
        self.metrics_file = path / "metrics.csv"
        self.newer_metrics = path / "metrics-new.csv"  # Windows cannot replace a file that is open, as in Excel
        self.code_file = path / "code.zip"
        self.best = path / "checkpoints" / "best.ckpt"
        self.last = path / "checkpoints" / "last.ckpt"

    def config(self) -> Config:
        self.summary()  # a newer format may hold keys that this version would call unknown
        with reading(self.config_file):
            return Config.parse(migrate_config(load_yaml(self.config_file.read_bytes())))

    def summary(self) -> dict[str, Any]:
        """Empty if the run was stopped before it wrote one."""
        if not self.summary_file.exists():
            return {}
        with reading(self.summary_file):
            summary = dict(json.loads(self.summary_file.read_bytes()))
        check_format(summary.get("format"), self.summary_file)
        return migrate_summary(summary)

    def metrics(self) -> list[Row]:
        for path in (self.newer_metrics, self.metrics_file):
            if path.exists():
                with reading(path), path.open(encoding="utf-8-sig", newline="") as file:
                    return [_parsed(row) for row in csv.DictReader(file)]
        return []

    def code(self) -> sources.Versions:
        return sources.unpack(self.code_file)

    def record_code(self, current: sources.Sources) -> None:
        """Add what is new in the loaded code to the run's record."""
        recorded, summary = self.code(), self.summary()
        if not self.last.exists():
            recorded = {}  # nothing that the earlier code did remains
        elif not recorded:
            return  # begun by a release that recorded no source, so any record would be of a part only
        if (versions := sources.merged(recorded, current)) != recorded:
            changes = summary.get("code_changes", []) if recorded else []
            if files := sources.changed(recorded, current):
                changes = [*changes, {"epoch": summary.get("epochs"), "files": files}]
            replace_file(self.code_file, sources.pack(versions))
            self.update_summary({"code": sources.digest(versions), "code_changes": changes})

    def write_config(self, config: Config) -> None:
        replace_file(self.config_file, yaml.safe_dump(config.model_dump(), sort_keys=False, allow_unicode=True))

    def update_summary(self, changes: Mapping[str, Any]) -> None:
        replace_file(self.summary_file, json.dumps({"format": FORMAT, **self.summary(), **changes}, indent=2) + "\n")

    def write_metrics(self, rows: Sequence[Row]) -> None:
        text = io.StringIO()
        columns = dict.fromkeys([*COLUMNS, *(key for row in rows for key in row)])
        writer = csv.DictWriter(text, list(columns), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
        try:
            replace_file(self.metrics_file, text.getvalue())
            self.newer_metrics.unlink(missing_ok=True)
        except RunError:
            replace_file(self.newer_metrics, text.getvalue())

    def admit(self, config: Config, extending: bool = False) -> Config:
        """Refuse a folder that holds anything but this run. Return `config` with the values that the run recorded."""
        if not self.config_file.exists():
            if taken := [p.name for p in (self.summary_file, self.metrics_file, self.last.parent) if p.exists()]:
                raise UsageError(f"{self.path} holds {taken[0]} but no run. Choose another hydra.run.dir.")
            return config
        stored = self.config()
        config = with_recorded_values(config, stored)
        changes = differences(stored, config)
        if extending:
            changes.pop("trainer.max_epochs", None)
        if changes:
            advice = (
                "A resumed run can change only trainer.max_epochs, test, checkpoint_minutes, devices and logger."
                if extending
                else "Choose another hydra.run.dir, or extend that run with `eralab resume`."
            )
            raise UsageError(f"{self.path} holds a run with other settings:{list_differences(changes)}\n{advice}")
        return config

    def check_data(self, recorded: Mapping[str, str], data: Any) -> None:
        fingerprint = comparable_fingerprint(data, recorded)
        if changed := [name for name in recorded if recorded[name] != fingerprint.get(name, recorded[name])]:
            raise UsageError(f"The data ({', '.join(changed)}) has changed since the run in {self.path} began.")

    def mark_abandoned(self, changes: Mapping[str, Any]) -> None:
        """Record how a run ended whose process had no chance to. A live one is left alone."""
        with suppress(UsageError):
            if self.summary().get("status") == "running":
                with self.locked():
                    self.update_summary(changes if self.summary()["status"] == "running" else {})

    def is_held(self) -> bool:
        """Whether a process has the lock. Asking writes nothing, and where it cannot be told the answer is yes."""
        with suppress(OSError):
            return time.time() - (self.path / ".lock.lease").stat().st_mtime < LEASE_SECONDS
        if sys.platform == "win32":
            return True
        import fcntl

        try:
            with os.fdopen(os.open(self.path / ".lock", os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return not isinstance(error, FileNotFoundError)
        return False

    @contextmanager
    def locked(self, trusted: bool = True) -> Iterator[None]:
        """Hold the folder for writing. The system releases the lock when its process ends, however that happens.

        In a folder that the user vouches for, their own links may lead anywhere, but not those that we write to.
        """
        patterns = WRITTEN if trusted else ["*"]
        contain(self.path, [entry for pattern in patterns for entry in self.path.glob(pattern)])
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = take(self.path / ".lock")
        except Timeout:
            raise UsageError(f"Another process is training in {self.path}.") from None
        except OSError as error:
            raise UsageError(f"Cannot write to {self.path}: {error.strerror}.") from None
        try:
            for folder in (self.path, self.last.parent, self.path / "predictions"):
                for left_by_a_kill in folder.glob(".*.partial"):
                    left_by_a_kill.unlink(missing_ok=True)
            yield
        finally:
            lock.release()


def _parsed(row: dict[str, str]) -> Row:
    return {key: (int if key in COLUMNS[:2] else float)(text) if text else None for key, text in row.items()}


def find_runs(folders: Iterable[str | os.PathLike[str]]) -> Iterator[Path]:
    """At any depth, each once."""
    seen = set()
    for top in (Path(folder).expanduser() for folder in folders):
        if not top.exists():
            raise UsageError(f"There is no folder {top}.")
        for folder, inside, files in os.walk(top, followlinks=True):
            real = os.path.realpath(folder)
            is_run = "config.yaml" in files and ("summary.json" in files or ".lock" in files)
            inside[:] = [] if is_run or real in seen else sorted(name for name in inside if name[0] != ".")
            if is_run and real not in seen:
                yield Path(folder)
            seen.add(real)
