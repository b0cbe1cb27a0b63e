"""One run to carry out, and the choice between doing so in this process and starting ranks for it."""

import gc
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from eralab.config.schema import Config
from eralab.distributed.launch import RankDied, is_first, is_rank, launch
from eralab.runs.folder import Row, RunFolder
from eralab.runs.naming import new_path
from eralab.runs.trust import Trust


@dataclass(frozen=True)
class Job:
    config: Config
    path: Path
    trust: Trust
    overrides: tuple[str, ...] = ()  # as typed, for the record
    resuming: bool = False  # by `eralab resume`, which alone may change a run's length
    sweep: str | None = None  # the name of the sweep or search that it is part of
    quiet: bool = False  # print nothing, because other jobs share the terminal
    prune: Callable[[Row, int], bool] | None = None  # given the best epoch and how many are done: give up?

    @classmethod
    def create(cls, config: Config, path: Path | None, overrides: tuple[str, ...], **options: Any) -> "Job":
        """For a configuration that the user has composed."""
        path = path or new_path(config.groups.get("model", "run"), config.model_dump(exclude={"logger"}), is_first())
        return cls(config, path, Trust(own=config.model_dump()), overrides, **options)

    def run(self) -> Path:
        """Train, and return the run's folder: under torchrun, the one that rank 0 chose."""
        self.trust.check(self.config.model_dump(), self.path)
        trainer = self.config.trainer
        if is_rank() or trainer.devices == 1:
            return _train(self)
        count = trainer.devices if trainer.devices != "auto" else _devices_here(trainer.accelerator)
        if count == 1:
            return _train(self)
        try:
            launch(partial(_train, self), count)
        except RankDied as error:
            RunFolder(self.path).mark_abandoned({"status": "failed", "error": str(error)})
            raise
        return self.path


def _train(job: Job) -> Path:
    collecting = gc.isenabled()
    gc.disable()  # or this import would search its new objects for garbage again and again
    try:
        from eralab.training import train
    finally:
        if collecting:
            gc.enable()
    # A Trainer and its module hold each other, so only a collection frees their memory for a sweep's next job.
    # With all older objects frozen, it has only this job's to search.
    gc.freeze()
    try:
        return train(job)
    finally:
        gc.collect()
        gc.unfreeze()


def _devices_here(accelerator: str) -> int:
    import torch

    return (accelerator != "cpu" and torch.cuda.device_count()) or 2
