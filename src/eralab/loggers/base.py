"""What eralab's loggers add to Lightning's: one point an epoch, unbroken across resumes, and no fatal failure."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from eralab.metrics.scores import Scores
from eralab.runs.active import ActiveRun
from eralab.runs.folder import Row

SECTIONS = {"era": "schedule/era", "lr": "schedule/lr", "momentum": "schedule/momentum", "seconds": "time/seconds"}


class Pictures(NamedTuple):
    epoch: int
    files: dict[str, Path]  # PNG, by name
    mistakes: list[dict[str, Any]]  # the rows of a table


def curves(row: Row) -> dict[str, float]:
    return {SECTIONS.get(key, key): value for key, value in row.items() if value is not None and key != "epoch"}


class RunLogger:
    """Mix this in before a Lightning logger, and implement the `write_` methods. The Tracking callback drives it."""

    remote = False  # whether what it is given may leave the machine
    wants_steps = True  # whether it gets the loss and the rate every log_every_n_steps

    def attach(self, run: ActiveRun) -> None:
        self.run, self.live = run, run.ranks.first  # once a call has failed, the logger is only closed
        self.progress = 0.0  # in epochs, with the part of this one that is done
        self.epoch_ending = False
        self.by_step: set[str] = set()  # the names that have been logged within an epoch

    def write_step(self, values: Mapping[str, Any], step: int | None) -> None:
        raise NotImplementedError

    def write_epoch(self, values: Mapping[str, float], epoch: int) -> None:
        pass

    def write_pictures(self, pictures: Pictures) -> None:
        pass

    def write_outcome(self, summary: Mapping[str, Any], test: Scores | None, exit_code: int) -> None:
        pass

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        values = {name: value for name, value in metrics.items() if name != "epoch"}
        if self.epoch_ending and "epoch" in metrics:  # from self.log, and so also in the epoch's row
            values = {name: value for name, value in values.items() if name in self.by_step}
        if values:
            self.by_step.update(values)
            self.guarded(self.write_step, values, step)

    def catch_up(self, rows: Sequence[Row], steps: int) -> None:
        """A kill, a failure or a logger that is new to this run may have left epochs unsent."""
        self.progress = len(rows)
        for row in rows[self._sent().get(type(self).__name__, 0) :]:
            self.log_epoch(row)

    def log_epoch(self, row: Row) -> None:
        values = {name: value for name, value in curves(row).items() if name not in self.by_step}
        self.guarded(self.write_epoch, values, row["epoch"])
        if self.live:
            self.run.folder.update_summary({"epochs_sent": self._sent() | {type(self).__name__: row["epoch"] + 1}})

    def log_pictures(self, pictures: Pictures) -> None:
        self.guarded(self.write_pictures, pictures)

    def finish(self, summary: Mapping[str, Any], test: Scores | None, exit_code: int) -> None:
        self.live = True
        self.guarded(self.write_outcome, summary, test, exit_code)
        self.live = False

    def guarded(self, method: Callable[..., None], *arguments: Any) -> None:
        try:
            if self.live:
                method(*arguments)
        except Exception as error:
            self.live = False
            self.run.log.say(
                f"{type(self).__name__} failed, so the run goes on with its local files: {error}", "yellow"
            )

    def _sent(self) -> dict[str, int]:
        return dict(self.run.folder.summary().get("epochs_sent", {}))


def test_values(summary: Mapping[str, Any]) -> dict[str, float]:
    return {name: value for name, value in summary.items() if name.startswith("test") and isinstance(value, float)}
