"""The Hydra callback that watches over a sweep, whichever sweeper and launcher run it.

A launcher reports nothing until its last job ends, and cannot stop jobs that it has handed out. So the jobs and the
sweep talk through a small folder, the mailbox: each job leaves its outcome there, and the sweep a request to stop.
"""

import json
import math
import os
import secrets
import shutil
import signal
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hydra.core.utils import JobReturn, JobStatus
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf, read_write

from eralab import app
from eralab.config.compose import HYDRA_ERRORS, load, preview
from eralab.config.schema import TrainerConfig
from eralab.console import describe_scores, tell
from eralab.distributed.launch import is_rank
from eralab.errors import DivergedError, RunError, UsageError
from eralab.runs.files import contain, replace_file
from eralab.runs.folder import RunFolder
from eralab.signals import Signals, Stopped, handling
from eralab.sweeps.launchers import every_moment, places
from eralab.sweeps.outcomes import Outcome, describe_error, sharing_data
from eralab.sweeps.preflight import check_grid, compose_each_job_once, in_place_of_the_grid, showing_progress

_listening = ExitStack()  # a worker's, for its current job


@dataclass(frozen=True)
class Sweep:
    path: Path
    outcomes: list[Outcome] = field(default_factory=list)

    @property
    def failures(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.error]


class SweepMonitor(Callback):
    """A launcher pickles this for its workers, so it holds nothing but plain values."""

    def __init__(self) -> None:
        self.mailbox: Path | None = None
        self.size: int | None = None  # which only a grid knows

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        try:
            self._prepare(config)
        except Exception as error:
            raise app.Abort(error) from None

    def _prepare(self, config: DictConfig) -> None:
        hydra, first, swept = config.hydra, None, list[str]()
        if any(text.startswith("hydra.run.dir") for text in hydra.overrides.hydra):
            raise UsageError("A sweep's folder is set by hydra.sweep.dir, not hydra.run.dir.")
        invocation, basic = app.invocations[-1], hydra.sweeper._target_.endswith(".BasicSweeper")
        if invocation.jobs and (not basic or hydra.sweeper.params):
            raise UsageError("A study chooses its jobs itself, so it cannot take a sweeper or its params.")
        if invocation.jobs:
            self.size, first = len(invocation.jobs), preview(load(invocation.jobs[0]))
            invocation.exits.enter_context(in_place_of_the_grid(invocation.jobs))
        elif basic:
            self.size, swept, first = check_grid(config)
            OmegaConf.get_cache(config)["job_name"]["keys"] = swept
        invocation.exits.enter_context(showing_progress())
        self.in_process = hydra.launcher._target_.endswith(".BasicLauncher")
        if self.in_process and self.size:
            compose_each_job_once()
        workers: AbstractContextManager[None] = nullcontext()
        if hydra.launcher._target_.endswith(".JoblibLauncher"):
            from eralab.sweeps.workers import separate_workers

            trainer = first.trainer if first else TrainerConfig(accelerator="cpu")
            if {"trainer", "trainer.devices"} & {*swept}:  # some job may need every GPU
                trainer = TrainerConfig(devices="auto")
            envs = places(trainer, hydra.launcher.n_jobs, self.size or math.inf)
            with read_write(hydra):
                # Given 1, joblib would run the jobs in this very process. They still take turns at the one worker.
                hydra.launcher.n_jobs, hydra.launcher.batch_size = max(len(envs), 2), 1
            workers = separate_workers(envs, self._lose)

        sweep = Sweep(Path(hydra.sweep.dir))
        contain(sweep.path, [sweep.path / "multirun.yaml", sweep.path / ".launches"])
        self.mailbox = sweep.path.absolute() / ".launches" / secrets.token_hex(4)
        tell(f"{self.size or 'The'} jobs in {sweep.path}", "bold")
        invocation.sweep = sweep
        invocation.exits.enter_context(self._watching(sweep, self.mailbox, workers))

    def on_job_start(self, config: DictConfig, **kwargs: Any) -> None:
        if self.mailbox is None:  # a single run
            return
        number, path, stop = config.hydra.job.num, config.hydra.runtime.output_dir, self.mailbox / "stop"
        if stop.exists():
            raise KeyboardInterrupt
        replace_file(self.mailbox / f"{number}.started", path)

        def obey() -> bool:
            if asked := stop.exists():
                os.kill(os.getpid(), signal.SIGINT)
            return asked

        if self.in_process:
            tell(
                f"\nJob {number + 1}{f' of {self.size}' if self.size else ''}: {config.hydra.sweep.subdir}", "bold cyan"
            )
        else:
            _listening.enter_context(every_moment(obey))

    def on_job_end(self, config: DictConfig, job_return: JobReturn, **kwargs: Any) -> None:
        if self.mailbox is None:
            return
        _listening.close()
        error = job_return._return_value if job_return.status == JobStatus.FAILED else None
        if error and is_rank() and not isinstance(error, UsageError | DivergedError):
            raise app.Abort(error)  # the other ranks may not know of it, and would wait for this one for ever
        if error and self.in_process:
            tell(f"{Path(config.hydra.runtime.output_dir).name} failed: {describe_error(error, in_full=True)}", "red")
        replace_file(self.mailbox / f"{config.hydra.job.num}.json", json.dumps(error and describe_error(error)))

    @contextmanager
    def _watching(self, sweep: Sweep, mailbox: Path, workers: AbstractContextManager[None]) -> Iterator[None]:
        ended: dict[str, Outcome] = {}
        lost = None

        def folder(number: str) -> Path:
            path = Path((mailbox / f"{number}.started").read_text(encoding="utf-8"))
            return path if sweep.path.is_absolute() else Path(os.path.relpath(path))

        def collect() -> bool:
            for file in mailbox.glob("*.json"):
                if file.stem not in ended:
                    ended[file.stem] = Outcome(folder(file.stem), json.loads(file.read_bytes()))
                    if not self.in_process:
                        _show(ended[file.stem], sweep.path, f"{len(ended)} of {self.size or '?'}")
            return False

        def unfinished() -> list[Path]:
            return [folder(file.stem) for file in mailbox.glob("*.started") if file.stem not in ended]

        try:
            with ExitStack() as stack:
                stack.enter_context(sharing_data())
                if not self.in_process:
                    stack.enter_context(workers)
                    stack.enter_context(handling(Signals()))
                    stack.enter_context(every_moment(collect))
                yield
        except (Stopped, KeyboardInterrupt) as stop:
            replace_file(mailbox / "stop", "")
            for path in unfinished():
                RunFolder(path).mark_abandoned({"status": "interrupted"})
            raise stop.outcome() if isinstance(stop, Stopped) else stop from None
        except Exception as error:
            collect()
            if not mailbox.exists() and isinstance(error, (*HYDRA_ERRORS, OSError)):
                _remove_if_unused(sweep.path)
                raise
            # A sweeper ends by raising a job's error again. Otherwise a worker was killed, or a cluster gave up.
            if unfinished() or len(ended) < (self.size or 0) or not any(one.error for one in ended.values()):
                lost = describe_error(error)
                tell(f"The sweep ended early. {lost}", "red")
        collect()
        sweep.outcomes.extend(ended[number] for number in sorted(ended, key=int))
        for path in (unfinished() or [sweep.path]) if lost else []:
            sweep.outcomes.append(outcome := Outcome(path, lost))
            RunFolder(path).mark_abandoned({"status": outcome.status, "error": lost})
        shutil.rmtree(mailbox, ignore_errors=True)

    def _lose(self, number: int, error: RunError) -> None:
        """Record the failure of a job whose worker had no chance to."""
        assert self.mailbox is not None
        if (started := self.mailbox / f"{number}.started").exists():
            RunFolder(Path(started.read_text(encoding="utf-8"))).mark_abandoned(
                {"status": "failed", "error": str(error)}
            )
            replace_file(self.mailbox / f"{number}.json", json.dumps(str(error)))


def _remove_if_unused(path: Path) -> None:
    with suppress(OSError):
        if [file.name for file in path.iterdir()] == ["multirun.yaml"]:
            (path / "multirun.yaml").unlink()
            path.rmdir()


def _show(outcome: Outcome, folder: Path, place: str) -> None:
    line = f"{place}: {outcome.name_in(folder)}"
    if outcome.error:
        tell(f"{line} {outcome.status}: {outcome.error}", "red")
    else:
        scores = describe_scores(RunFolder(outcome.path).summary(), "val")
        tell(f"{line}, validation {scores}" if scores else line)
