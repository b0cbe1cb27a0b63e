"""eralab as a Hydra application: its task, and a wrapper that keeps Hydra's errors short."""

import argparse
import logging
import os
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import JobReturn, JobStatus
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from eralab.config.compose import (
    CONF,
    HYDRA_ERRORS,
    check_package_line,
    interpolated,
    own_hydra,
    parse,
    plain,
    portable_hydra,
    quoted,
    resolve,
    reworded,
)
from eralab.distributed.launch import is_first
from eralab.errors import UsageError
from eralab.jobs import old_objects_frozen, run_job
from eralab.runs.folder import RunFolder
from eralab.runs.inheriting import leaves_model_open, past_the_default_model, with_model_of_init_from
from eralab.runs.job import Job
from eralab.runs.naming import job_name, new_path
from eralab.runs.trust import Trust

VALUE_FLAGS = ("--config-name", "-cn", "--config-path", "-cp", "--config-dir", "-cd", "--package", "-p")
FOR_SWEEPS = ("hydra.sweep", "hydra/sweeper", "hydra.launcher", "hydra/launcher")


class Abort(BaseException):
    """Carries an error out of a Hydra callback, where Hydra would turn an Exception into a warning."""


@dataclass
class Invocation:
    """One command, as the task and Hydra's callbacks leave it."""

    exits: ExitStack = field(default_factory=ExitStack)  # left when the command ends, however it does
    job: Job | None = None  # of a single run
    path: Path | None = None
    sweep: Any = None
    jobs: Sequence[Sequence[str]] = ()  # each one's overrides, for a sweep that is a list and not a grid


invocations: list[Invocation] = []


def train(cfg: DictConfig) -> float | None:
    """Train the job that Hydra has composed, and return its best monitored score."""
    job = create_job(cfg)
    with _leaving_no_empty_folder(job.path):
        path = run_job(job)
    if invocations:
        invocations[-1].job, invocations[-1].path = job, path
    return RunFolder(path).summary().get(job.config.monitor or "")


def create_job(cfg: DictConfig) -> Job:
    now = HydraConfig.get()
    path, sweeping = Path(now.runtime.output_dir), now.mode == RunMode.MULTIRUN
    if path.is_relative_to(Path.cwd()) and not now.job.chdir:
        path = path.relative_to(Path.cwd())
    with _leaving_no_empty_folder(path):
        if not sweeping and any(text.lstrip("+").startswith(FOR_SWEEPS) for text in now.overrides.hydra):
            raise UsageError("hydra.sweep.dir and hydra/launcher are for sweeps. Add -m, or use hydra.run.dir.")
        config = with_model_of_init_from(resolve(cfg), list(now.overrides.task), path)
    typed = [text for text in now.overrides.hydra if not text.startswith(("hydra.mode=", "hydra/job_logging=none"))]
    return Job(
        config,
        path,
        Trust(own=config.model_dump()),
        overrides=(*plain(now.overrides, resolve=False)["task"], *typed),
        interpolated=frozenset(interpolated(plain(cfg, resolve=False))),
        hydra=portable_hydra(now, path),
        sweep=Path(now.runtime.cwd, now.sweep.dir).resolve().name if sweeping else None,
        quiet=sweeping and "n_jobs" in now.launcher,
    )


@contextmanager
def _leaving_no_empty_folder(path: Path) -> Iterator[None]:
    """Hydra makes the job's folder before anything can be refused."""
    try:
        yield
    except (UsageError, *HYDRA_ERRORS):
        with suppress(OSError):
            for folder in [path] if path.is_absolute() else [path, *path.parents[:-1]]:
                folder.rmdir()
        raise


def as_application(task: Callable[[DictConfig], Any] = train) -> Callable[[], None]:
    """What src/train.py is, for an installed eralab and for Python."""

    def main(cfg: DictConfig) -> Any:
        return task(cfg)

    application: Callable[[], None] = hydra.main(str(CONF), "config", version_base="1.3")(main)
    return application


def call(
    overrides: Sequence[str],
    task: Callable[[DictConfig], Any] = train,
    multirun: bool = False,
    jobs: Sequence[Sequence[str]] = (),
) -> Invocation:
    """For a program, whose logging stays as it has set it up."""
    parse(overrides)
    return invoke(as_application(task), ["hydra/job_logging=none", *overrides, *["--multirun"] * multirun], jobs)


def invoke(main: Callable[[], None], arguments: Sequence[str], jobs: Sequence[Sequence[str]] = ()) -> Invocation:
    """Run a @hydra.main function on these arguments. A mistake raises UsageError."""
    flags, overrides = _split(arguments)
    check_package_line(overrides)
    invocation = Invocation(jobs=jobs)
    invocations.append(invocation)
    try:
        with _hydra_environment([*past_the_default_model(overrides), *flags]), invocation.exits:
            main()
    except Abort as abort:
        error = abort.args[0]
        raise reworded(error, overrides) if isinstance(error, HYDRA_ERRORS) else error from None
    except HYDRA_ERRORS as error:
        raise reworded(error, overrides) from None
    except OSError as error:
        if error.filename and _raised_by_hydra(error):
            raise UsageError(f"Cannot write to {error.filename}: {error.strerror}.") from None
        raise
    finally:
        invocations.pop()
    return invocation


def _raised_by_hydra(error: BaseException) -> bool:
    frames = traceback.extract_tb(error.__traceback__)
    return not any(frame.name in ("train", "create_job") for frame in frames[1:])


def _split(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """Flags and overrides, which Hydra's parser does not let stand between each other."""
    flags, overrides = [], []
    for before, text, after in zip(["", *arguments], arguments, [*arguments[1:], ""], strict=False):
        takes_text = before in VALUE_FLAGS or (
            before in ("--cfg", "-c", "--info", "-i") and text.replace("-", "").isalpha()
        )
        if text in ("--cfg", "-c") and after not in ("job", "hydra", "all"):
            flags += [text, "job"]
        elif text.startswith("-") or takes_text:
            flags.append(text)
        else:
            overrides.append(quoted(text))
    return flags, overrides


@contextmanager
def _hydra_environment(arguments: list[str]) -> Iterator[None]:
    """Hydra reads sys.argv, and prints an error itself unless it is told to raise it."""
    OmegaConf.register_new_resolver("new_folder", _new_folder, replace=True)
    OmegaConf.register_new_resolver("job_name", _job_name, replace=True)
    argv, asked, root = sys.argv, os.getenv("HYDRA_FULL_ERROR"), logging.root
    handlers, level = root.handlers[:], root.level
    sys.argv, os.environ["HYDRA_FULL_ERROR"] = [argv[0] if argv else "eralab", *arguments], "1"
    # argparse refuses the lazy help text of Hydra 1.3.
    argparse._ActionsContainer._check_help = lambda *_: None  # type: ignore[attr-defined]
    talkative = vars(JobReturn)["return_value"]
    JobReturn.return_value = talkative.getter(_return_value)  # type: ignore[method-assign]
    try:
        with own_hydra(), old_objects_frozen():
            yield
    finally:
        JobReturn.return_value = talkative  # type: ignore[method-assign]
        sys.argv, root.handlers = argv, handlers
        root.setLevel(level)
        if asked is None:
            del os.environ["HYDRA_FULL_ERROR"]


def _return_value(job: JobReturn) -> Any:
    """Hydra's own first prints all of a failed job's overrides, even for a slip or a pruned trial."""
    if job.status == JobStatus.FAILED:
        raise job._return_value
    return job._return_value


def _new_folder(name: str, *, _root_: DictConfig) -> str:
    """`${new_folder:NAME}`. A sweep's jobs inherit the cache, and so the answer."""
    cache = OmegaConf.get_cache(_root_)["new_folder"]
    if name not in cache and is_first():
        overrides = list(_root_.hydra.overrides.task)
        title = "transfer" if leaves_model_open(overrides) else name.replace("/", "-")
        cache[name] = str(new_path(title, overrides))
    elif name not in cache:  # rank 0 will tell this one the real folder
        cache[name] = invocations[-1].exits.enter_context(tempfile.TemporaryDirectory())
    return str(cache[name])


def _job_name(*, _root_: DictConfig) -> str:
    """`${job_name:}`: the job's swept values, if a callback has noted which keys those are, else its number."""
    swept = OmegaConf.get_cache(_root_)["job_name"].get("keys")
    if swept is None:
        return str(_root_.hydra.job.num)
    return job_name([text for text in _root_.hydra.overrides.task if text.partition("=")[0] in swept])
