"""steps.csv in the run's folder: what a module logs within an epoch. Every run has this logger."""

import csv
from collections.abc import Mapping, Sequence
from typing import Any

from lightning.pytorch.loggers import Logger

from eralab.console import spreadsheet_text
from eralab.loggers.base import RunLogger
from eralab.runs.active import ActiveRun
from eralab.runs.files import reading, replace_file
from eralab.runs.folder import Row


class StepsLogger(RunLogger, Logger):
    """One line for each value, so that a new name needs no new column."""

    name = version = ""
    wants_steps = False

    def __init__(self, run: ActiveRun) -> None:
        self.attach(run)
        self.file, self.epoch = run.path / "steps.csv", 0

    @property
    def save_dir(self) -> str:
        return str(self.run.path)

    log_dir = save_dir

    @property
    def experiment(self) -> Any:
        raise AttributeError(
            "self.logger.experiment needs a logger that has one. Add logger=tensorboard or logger=wandb."
        )

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """config.yaml has them."""

    def catch_up(self, rows: Sequence[Row], steps: int) -> None:
        """Forget what was logged after the checkpoint, since it is repeated."""

        def stands(line: bytes) -> bool:
            epoch, step, _ = line.split(b",", 2)
            return int(epoch) < self.epoch or (int(epoch) == self.epoch and int(step or steps) < steps)

        self.epoch = len(rows)
        if self.file.exists():
            with reading(self.file, most_bytes=float("inf")):
                header, *lines = self.file.read_bytes().splitlines(keepends=True) or [b""]
                kept = [line for line in lines if line.endswith(b"\n") and stands(line)]
            replace_file(self.file, b"".join([header, *kept]))

    def log_epoch(self, row: Row) -> None:
        self.epoch = row["epoch"] + 1

    def write_step(self, values: Mapping[str, Any], step: int | None) -> None:
        with self.file.open("a", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            if not file.tell():
                writer.writerow(["epoch", "step", "name", "value"])
            writer.writerows([self.epoch, step, spreadsheet_text(name), float(value)] for name, value in values.items())
