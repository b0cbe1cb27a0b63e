"""What a tracker must offer, and the names that numbers get in all of them."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from eralab.config.schema import Config
from eralab.console import Journal
from eralab.inference.scoring import Scores
from eralab.runs.folder import Row, RunFolder

SECTIONS = {"era": "schedule/era", "lr": "schedule/lr", "momentum": "schedule/momentum", "seconds": "time/seconds"}


@dataclass(frozen=True)
class Subject:
    """The run to track."""

    folder: RunFolder
    config: Config
    classes: list[str]
    journal: Journal
    sweep: str | None  # the name of the sweep that it is part of
    chosen: bool  # false if the logger comes from the stored run, and not from this command


class Pictures(NamedTuple):
    epoch: int
    files: dict[str, Path]  # PNG, by name
    mistakes: list[dict[str, Any]]  # the rows of a table


class Tracker:
    remote = True  # whether what it is given may leave the machine

    def start(self, subject: Subject) -> None:
        pass

    def step(self, step: int, progress: float, values: Mapping[str, float]) -> None:
        """`progress` counts epochs, with the part of this one that is done."""

    def epoch(self, row: Row) -> None:
        pass

    def pictures(self, pictures: Pictures) -> None:
        pass

    def finish(self, summary: Mapping[str, Any], test: Scores | None, exit_code: int) -> None:
        pass


def curves(row: Row) -> dict[str, float]:
    return {SECTIONS.get(key, key): value for key, value in row.items() if value is not None and key != "epoch"}
