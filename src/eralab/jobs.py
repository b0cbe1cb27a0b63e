"""Carries out a job in this process, or starts ranks for it."""

import gc
import importlib
import multiprocessing
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from omegaconf import OmegaConf

from eralab.config.compose import own_hydra
from eralab.config.schema import TrainerConfig
from eralab.distributed.launch import RankDied, is_rank, launch
from eralab.distributed.slurm import requeueing
from eralab.errors import RunError
from eralab.runs.folder import RunFolder
from eralab.runs.job import Job

_frozen = False


@requeueing()
def run_job(job: Job) -> Path:
    """Train, and return the run's folder: under torchrun, the one that rank 0 chose."""
    job.trust.check(job.config.model_dump(), job.path)
    if is_rank() or (count := processes(job.config.trainer)) == 1:
        return _train(job)
    try:
        launch(partial(_train, job), count)
    except RankDied as error:
        RunFolder(job.path).mark_abandoned({"status": "failed", "error": str(error)})
        raise
    return job.path


def _train(job: Job) -> Path:
    if sys.platform == "linux" and multiprocessing.get_start_method(allow_none=True) is None:
        # Python's own choice makes a DataLoader's workers import torch anew in each epoch, and outlive a killed run.
        multiprocessing.set_start_method("fork")
    with old_objects_frozen(), own_hydra():
        if "eralab.training" not in sys.modules:
            _import_training()
        from eralab.training import train

        if job.resuming or job.inherited is not None or not HydraConfig.initialized():
            HydraConfig.instance().cfg = OmegaConf.create({"hydra": job.hydra})  # type: ignore[assignment]
        try:
            return train(replace(job, modules=frozenset(sys.modules)))
        except Exception as error:
            # A caller that goes on would keep the job's tensors through the error. Only a surprise needs a debugger.
            if job.sweep or isinstance(error, RunError):
                _clear_frames(error)
            raise
        finally:
            gc.collect()  # a Trainer and its module hold each other, and a sweep's next job needs their memory


def _import_training() -> None:
    collecting = gc.isenabled()
    gc.disable()  # or this import would search its new objects for garbage again and again
    try:
        importlib.import_module("eralab.training")
    finally:
        gc.freeze()
        if collecting:
            gc.enable()


def _clear_frames(error: BaseException | None) -> None:
    while error:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__


@contextmanager
def old_objects_frozen() -> Iterator[None]:
    """Spare the garbage collector searching torch's objects again and again."""
    global _frozen
    outer, _frozen = _frozen, True
    if not outer:  # what a job leaves behind must stay within the collector's reach
        gc.freeze()
    try:
        yield
    finally:
        _frozen = outer
        if not outer:
            gc.unfreeze()


def processes(trainer: TrainerConfig) -> int:
    if isinstance(trainer.devices, list):
        return len(trainer.devices)
    if trainer.devices not in ("auto", -1):
        return int(trainer.devices)
    import torch

    return (trainer.accelerator != "cpu" and torch.cuda.device_count()) or 2
