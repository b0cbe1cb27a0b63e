"""What jobs that run side by side need: a GPU each, and a way to be told to stop."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from eralab.config.schema import TrainerConfig
from eralab.errors import RunError


@cache  # a process keeps its GPU for life, since CUDA reads the choice once
def claim_gpu(mailbox: Path, gpus: tuple[str, ...], slots: int) -> BaseFileLock:
    for slot in range(slots):
        with suppress(Timeout):
            lock = FileLock(mailbox / f"slot{slot}.lock")
            lock.acquire(blocking=False)
            os.environ["CUDA_VISIBLE_DEVICES"] = gpus[slot % len(gpus)]
            return lock
    raise RunError(f"All {slots} places on the GPUs are taken.")


def gpus_to_share(trainer: TrainerConfig) -> tuple[str, ...]:
    """The GPUs to hand out one by one: none if the jobs want the CPU or several devices."""
    if trainer.accelerator == "cpu" or trainer.devices != 1:
        return ()
    import torch

    count, visible = torch.cuda.device_count(), os.getenv("CUDA_VISIBLE_DEVICES")
    return tuple(visible.split(",")[:count] if visible else map(str, range(count)))


@contextmanager
def every_moment(check: Callable[[], bool]) -> Iterator[None]:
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
