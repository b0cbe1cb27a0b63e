"""What jobs that run side by side need: cores and GPUs of their own, and a way to be told to stop."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import batched

from eralab.config.schema import TrainerConfig
from eralab.distributed.launch import cores
from eralab.jobs import processes


def places(trainer: TrainerConfig, asked: int, jobs: float) -> list[dict[str, str]]:
    """The environment of each worker: its share of the cores, and its GPUs. `asked` is joblib's n_jobs."""
    ranks, gpus = processes(trainer), _gpus(trainer)
    groups = [",".join(group) for group in batched(gpus, ranks, strict=False) if len(group) == ranks]
    room = 1 if isinstance(trainer.devices, list) else len(groups) or cores() // ranks
    count = int(min(asked if asked > 0 else max(room + 1 + asked, 1), jobs))
    threads = str(max(cores() // (count * ranks), 1))
    limits = {name: os.getenv(name, threads) for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")}
    return [
        limits | {"CUDA_VISIBLE_DEVICES": groups[slot % len(groups)]} if groups else limits for slot in range(count)
    ]


def _gpus(trainer: TrainerConfig) -> list[str]:
    """Those to hand out: none if the jobs want the CPU, or name their own."""
    if trainer.accelerator == "cpu" or isinstance(trainer.devices, list):
        return []
    import torch

    count, visible = torch.cuda.device_count(), os.getenv("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[:count] if visible else [str(index) for index in range(count)]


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
