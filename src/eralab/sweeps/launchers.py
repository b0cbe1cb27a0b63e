"""A grid's jobs in parallel, through Hydra's joblib and submitit launchers.

A launcher reports nothing until its last job ends, and cannot stop jobs that it has handed out. So the jobs and the
sweep talk through a small folder, the mailbox: each job leaves its outcome there, and the sweep a request to stop.
"""

import json
import os
import pickle
import secrets
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout
from hydra._internal.callbacks import Callbacks
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from omegaconf import DictConfig, read_write

from eralab.distributed.launch import cores
from eralab.errors import RunError, UsageError
from eralab.job import Job
from eralab.runs.files import replace_file
from eralab.runs.folder import RunFolder
from eralab.signals import Signals, Stopped, handling
from eralab.sweeps.progress import Outcome, attempt, tell


@dataclass(frozen=True)
class Task:
    """What a worker calls. Its jobs are composed already, so editing conf/ while they queue changes nothing."""

    mailbox: Path
    gpus: tuple[str, ...] = ()
    slots: int = 1

    def __call__(self, _: DictConfig) -> None:
        number, stop = HydraConfig.get().job.num, self.mailbox / "stop"
        if stop.exists():
            return
        if self.gpus:
            claim_gpu(self.mailbox, self.gpus, self.slots)
        job: Job = pickle.loads((self.mailbox / f"{number}.job").read_bytes())

        def obey() -> bool:
            if asked := stop.exists():
                os.kill(os.getpid(), signal.SIGINT)
            return asked

        with suppress(KeyboardInterrupt), _every_moment(obey):
            replace_file(self.mailbox / f"{number}.json", json.dumps(attempt(job).error))


@cache  # a process keeps its GPU for life, since CUDA reads the choice once
def claim_gpu(mailbox: Path, gpus: tuple[str, ...], slots: int) -> BaseFileLock:
    for slot in range(slots):
        with suppress(Timeout):
            lock = FileLock(mailbox / f"slot{slot}.lock")
            lock.acquire(blocking=False)
            os.environ["CUDA_VISIBLE_DEVICES"] = gpus[slot % len(gpus)]
            return lock
    raise RunError(f"All {slots} places on the GPUs are taken.")


def launch_with_hydra(jobs: Sequence[Job], master: DictConfig, path: Path) -> list[Outcome]:
    """Call this inside a Hydra session."""
    outcomes = {job.path: _confirm(job) for job in jobs if _looks_finished(job)}
    waiting = [job for job in jobs if job.path not in outcomes]
    if not waiting:
        return list(outcomes.values())

    task, local = Task(path.absolute() / ".launches" / secrets.token_hex(4)), "n_jobs" in master.hydra.launcher
    with read_write(master.hydra):
        master.hydra.sweep.dir = str(path).replace("${", r"\${")
        if local:
            gpus, asked = _gpus(waiting), master.hydra.launcher.n_jobs
            # joblib gives each worker cores / n_jobs threads, so it must not count workers that would be idle.
            slots = min(asked if asked > 0 else max((len(gpus) or cores()) + 1 + asked, 1), len(waiting))
            master.hydra.launcher.n_jobs, master.hydra.launcher.batch_size = slots, 1
            task = replace(task, gpus=gpus if len(gpus) > 1 and slots > 1 else (), slots=slots)
    for number, job in enumerate(waiting):
        replace_file(task.mailbox / f"{number}.job", pickle.dumps(replace(job, quiet=local)))

    def collect() -> bool:
        for file in task.mailbox.glob("*.json"):
            if (job := waiting[int(file.stem)]).path not in outcomes:
                outcome = outcomes[job.path] = Outcome(job.path, json.loads(file.read_bytes()))
                _show(outcome, f"{len(outcomes)} of {len(jobs)}")
        return False

    lost = "It ended without a result."
    try:
        with handling(Signals()), _every_moment(collect):
            _launch(master, task, len(waiting))
    except Stopped as stop:
        (task.mailbox / "stop").touch()
        for job in waiting:
            RunFolder(job.path).mark_abandoned({"status": "interrupted"})
        raise stop.outcome() from None
    except Exception as error:  # a worker was killed, or the cluster gave up on a job
        lost = f"{type(error).__name__}: {error}"
        tell(f"The launcher failed. {lost}", "red")
        for job in waiting:
            RunFolder(job.path).mark_abandoned({"status": "failed", "error": lost})
    finally:
        if local and task.slots > 1:
            from joblib.externals.loky import get_reusable_executor

            get_reusable_executor(reuse=True).shutdown(kill_workers=True)  # idle workers would hold data and GPUs
    collect()
    return [outcomes.get(job.path, Outcome(job.path, lost)) for job in jobs]


def _launch(master: DictConfig, task: Task, count: int) -> None:
    context = HydraContext(GlobalHydra.instance().config_loader(), Callbacks(master))
    before = HydraConfig.instance().cfg
    HydraConfig.instance().set_config(master)
    try:
        launcher = Plugins.instance().instantiate_launcher(hydra_context=context, task_function=task, config=master)
        for result in launcher.launch([[]] * count, initial_job_idx=0):
            _ = result.return_value  # raises what the task raised
    finally:
        HydraConfig.instance().cfg = before


def _looks_finished(job: Job) -> bool:
    with suppress(UsageError):
        return RunFolder(job.path).summary().get("status") == "finished"
    return False


def _confirm(job: Job) -> Outcome:
    """Checking that a finished run is the one asked for takes no GPU, and no place in a queue."""
    tell(f"{job.path.name}:")
    here = {"trainer.accelerator": "cpu", "trainer.devices": 1, "trainer.num_nodes": None}
    return attempt(replace(job, config=job.config.replace(here)))


def _gpus(jobs: Sequence[Job]) -> tuple[str, ...]:
    """The GPUs to hand out one by one: none if any job wants the CPU or several devices."""
    import torch

    if any(job.config.trainer.accelerator == "cpu" or job.config.trainer.devices != 1 for job in jobs):
        return ()
    count, visible = torch.cuda.device_count(), os.getenv("CUDA_VISIBLE_DEVICES")
    return tuple(visible.split(",")[:count] if visible else map(str, range(count)))


def _show(outcome: Outcome, place: str) -> None:
    if outcome.error:
        tell(f"{place}: {outcome.path.name} failed: {outcome.error}", "red")
    else:
        tell(f"{place}: {outcome.path.name}, validation accuracy {RunFolder(outcome.path).summary()['val/acc']:.2%}")


@contextmanager
def _every_moment(check: Callable[[], bool]) -> Iterator[None]:
    """Call `check` twice a second in the background, until it returns true or the block ends."""
    over = threading.Event()

    def repeat() -> None:
        while not over.wait(0.5) and not check():
            pass

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()
