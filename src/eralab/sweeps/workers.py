"""joblib's workers, each in a pool of its own, so that one which is killed costs one job."""

import os
import queue
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import joblib
from hydra.core.utils import JobReturn, JobStatus
from joblib.externals import loky
from joblib.externals.loky.process_executor import TerminatedWorkerError
from joblib.parallel import BACKENDS, ThreadingBackend

from eralab.errors import RunError

GRACE_SECONDS = 10  # for a job that is told to stop, to save its step


class Worker:
    def __init__(self, env: dict[str, str]) -> None:
        self.env = env
        self.pool: Any = None
        self.job: Future[Any] | None = None

    def run(self, work: Callable[[], Any]) -> Any:
        try:
            self.job = (self.pool or self._new_pool()).submit(work)
        except TerminatedWorkerError:  # during an earlier job, or since
            self.job = self._new_pool().submit(work)
        return self.job.result()

    def _new_pool(self) -> Any:
        self.pool = loky.ProcessPoolExecutor(1, initializer=_follow, initargs=(os.getpid(),), env=self.env)
        return self.pool

    def interrupt(self) -> None:
        for pid in list(self.pool._processes or ()) if self.pool and self.job and not self.job.done() else ():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)


def _follow(parent: int) -> None:
    """End with the sweep, even if that is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


class Workers(ThreadingBackend):  # type: ignore[misc]
    """A joblib backend whose threads each wait for one worker. `lose` is told a job's number and how it was lost."""

    def __init__(self, workers: Sequence[Worker], lose: Callable[[int, RunError], None], **options: Any) -> None:
        super().__init__(**options)
        self.workers, self.lose = workers, lose
        self.idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
        for worker in workers:
            self.idle.put(worker)
        self.stopped = False

    def submit(self, func: Any, callback: Any = None) -> Any:
        return super().submit(partial(self._run, func), callback)

    def _run(self, jobs: Any) -> Any:
        worker = self.idle.get()
        try:
            return [] if self.stopped else worker.run(jobs)
        except TerminatedWorkerError:
            error = RunError("Its process was killed or crashed. A system that runs out of memory does that.")
            for _, (number, *_), _ in jobs.items if not self.stopped else ():
                self.lose(number, error)
            return [JobReturn(status=JobStatus.FAILED, _return_value=error)] * len(jobs)
        finally:
            self.idle.put(worker)

    def abort_everything(self, ensure_ready: bool = True) -> None:
        self.stopped = True
        for worker in self.workers:
            worker.interrupt()
        wait([worker.job for worker in self.workers if worker.job], GRACE_SECONDS)


@contextmanager
def separate_workers(envs: Sequence[dict[str, str]], lose: Callable[[int, RunError], None]) -> Iterator[None]:
    """Stand in for loky's shared pool, which Hydra's launcher names, and which fails all jobs when a worker dies."""
    workers, shared = [Worker(env) for env in envs], BACKENDS["loky"]
    joblib.register_parallel_backend("loky", partial(Workers, workers, lose))
    try:
        yield
    finally:
        joblib.register_parallel_backend("loky", shared)
        for worker in workers:
            if worker.pool:
                worker.pool.shutdown(kill_workers=True)  # idle ones would hold data and GPUs
