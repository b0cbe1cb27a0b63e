"""The run that this process is working on: its settings, folder, ranks and log."""

import atexit
import logging
import secrets
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import torch
from lightning import Trainer
from lightning.fabric.plugins.environments.lightning import LightningEnvironment
from lightning.fabric.utilities.exceptions import MisconfigurationException

from eralab.console import describe_scores, detail_lines
from eralab.distributed.ranks import join, leave_together
from eralab.errors import DivergedError, UsageError
from eralab.hardware import best_precision, keep_freed_memory
from eralab.runs import sources
from eralab.runs.folder import RunFolder
from eralab.runs.job import Job
from eralab.runs.length import is_extended
from eralab.runs.log import RunLog
from eralab.runs.naming import requeued
from eralab.runs.trust import targets
from eralab.signals import Signals, Stopped, handling

EXPECTED_WARNINGS = (  # about choices made here on purpose
    "GPU available but not used",
    r"`isinstance\(treespec, LeafSpec\)` is deprecated",  # Lightning's own use of torch
    r"Found \d+ module\(s\) in eval mode",  # frozen batch norm
    "Grad strides do not match bucket view strides",  # a convolution with channels last
    "`broadcast_buffers` is deprecated",  # its successor needs a newer torch than eralab does
    "The `srun` command is available",
    r"The number of training batches \(\d+\) is smaller than the logging interval",  # every epoch is logged
    r"It is recommended to use `self.log\('(val|test)",  # each rank scores every sample
    r"Using `DistributedSampler` with the dataloaders",  # likewise
    "Be aware that when using `ckpt_path`",  # eval has no use for the callbacks of training
    r"Checkpoint directory .* exists and is not empty",
)


@contextmanager
def start(job: Job) -> Iterator[ActiveRun]:
    """Join the other ranks and settle the job. Nothing is written yet."""
    signals, in_step = Signals(), False
    atexit.unregister(leave_together)
    try:
        with handling(signals), quiet_lightning():
            keep_freed_memory()
            yield ActiveRun(job, signals)
            if signals.received:  # too late for this run, but a sweep must not go on
                raise Stopped(signals.received)
        in_step = True
    except DivergedError:
        in_step = True
        raise
    except Stopped as stop:
        in_step = signals.deferred
        raise stop.outcome() from None
    except MisconfigurationException as error:
        raise UsageError(str(error)) from None
    finally:
        if in_step and torch.distributed.is_available() and torch.distributed.is_initialized():
            atexit.register(leave_together)


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Hide Lightning's notices and advertisements. Its warnings stay, but for the expected ones."""
    logger = logging.getLogger("lightning.pytorch.utilities.rank_zero")
    others = [logging.getLogger(f"lightning.{name}") for name in ("pytorch.accelerators", "fabric")]
    levels = {one: one.level for one in (logger, *others)}
    with warnings.catch_warnings():
        for message in EXPECTED_WARNINGS:
            warnings.filterwarnings("ignore", message)
        try:
            for one in levels:
                one.setLevel(logging.WARNING)
            yield
        finally:
            for one, level in levels.items():
                one.setLevel(level)


def idle_trainer() -> Trainer:
    """For hooks that ask `self.trainer`, say, for the number of ranks, when nothing is being trained."""
    with quiet_lightning():
        return Trainer(accelerator="cpu", devices=1, logger=False, plugins=LightningEnvironment())


class ActiveRun:
    """A callback or logger of eralab's gets this by naming a parameter `run`."""

    def __init__(self, job: Job, signals: Signals) -> None:
        self.signals, self.ranks = signals, join(job.config.trainer)
        self.job = job = self.ranks.from_first(lambda: self._resolve_auto(job))
        self.path, self.folder = job.path, RunFolder(job.path)
        self.config = job.config.located(job.path, job.trust.downloads)
        self.log = RunLog(job.quiet or not self.ranks.first, in_sweep=bool(job.sweep))
        self.started = time.perf_counter()
        self.tests = self.config.tests
        self.only_tests = False  # true of a finished run that was not tested, which stays finished whatever happens
        # These are filled in as the parts are built.
        self.data: Any = None  # a Data or an ExternalData
        self.description: dict[str, Any] = {}  # of the model
        self.notes: list[str] = []
        self.last_checkpoint: Path | None = None

    def _resolve_auto(self, job: Job) -> Job:
        """Resolve seed=null and precision=auto, to what the folder has recorded if it holds this run."""
        config = RunFolder(job.path).admit(job.config, job.resuming)
        if config.seed is None:
            config = config.replace({"seed": secrets.randbits(32)})
        if config.trainer.precision == "auto":
            # Someone's own LightningModule gets Lightning's default, since not every task can bear bf16.
            precision = best_precision(self.ranks.device) if config.module else "32-true"
            if precision == "16-mixed" and config.optimizer and config.optimizer.target.endswith("LBFGS"):
                precision = "32-true"  # loss scaling cannot serve an optimizer that evaluates the loss again
            config = config.replace({"trainer.precision": precision})
        return replace(job, config=config)

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self.started

    def loaded_code(self) -> sources.Sources:
        return sources.loaded(targets(self.job.config.model_dump()), set(self.job.modules))

    def has_finished(self) -> bool:
        """Whether the folder holds this run's result already. If so, it is shown."""
        left = self.ranks.from_first(self._left_to_do)
        self.only_tests = left == "test"
        return left == "nothing"

    def _owes_test(self, summary: dict[str, Any]) -> bool:
        tested = any(name.startswith("test") and value is not None for name, value in summary.items())
        return self.tests and not tested and (self.config.test is True or not self.folder.config().tests)

    def _left_to_do(self) -> Literal["training", "test", "nothing"]:
        job, folder, summary = self.job, self.folder, self.folder.summary()
        if summary.get("epochs"):  # before the first epoch ends, nothing depends on the data
            folder.check_data(summary.get("data", {}), self.data)
        extended = bool(summary) and is_extended(folder.config(), job.config, summary)
        finished = summary.get("status") == "finished" and not extended
        if files := ", ".join(sources.changed(folder.code(), self.loaded_code())):
            if finished and not (job.resuming or job.sweep or requeued()):
                raise UsageError(
                    f"{job.path} holds a finished run of other code: {files} has changed since.\n"
                    "To train the new code, choose another hydra.run.dir. To keep the old result, use `eralab resume`."
                )
            self.log.say(f"The code has changed since the run in {job.path} began: {files}.", "yellow")
        elif summary.get("code") and not folder.code_file.exists():
            self.log.say(f"The code has changed since the run in {job.path} began.", "yellow")
        if finished and self._owes_test(summary):
            self.log.say("This run has finished training, so it is only tested.")
            return "test"
        if finished:
            self.log.say("This run has finished already.")
            if job.config.data != folder.config().data:  # it has moved
                with folder.locked(job.trust.downloads):
                    folder.write_config(folder.config().replace({"data": job.config.data.model_dump()}))
            self.announce()
        return "nothing" if finished else "training"

    def announce(self) -> None:
        summary, monitor = self.folder.summary(), self.config.monitor or ""
        if tested := describe_scores(summary, "test", monitor):
            line = f"Test {tested}"
        elif validated := describe_scores(summary, "val", monitor):
            line = f"Validation {validated}"
        else:
            line = f"Finished with {monitor} {summary[monitor]:.4g}" if monitor else "Finished"
        line += f" (epoch {summary['best_epoch']}; {summary['train_seconds']:.1f} s)"
        if tested and self.config.tta.used:
            line += ", with test-time augmentation"
        self.log.result(line)
        for line in detail_lines(summary, "test/"):
            self.log.result(line, None)
        self.log.result(f"Run folder: {self.path}")
