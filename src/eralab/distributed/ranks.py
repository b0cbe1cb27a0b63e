"""This process's place among a job's ranks, and the few things that they agree on outside the Trainer."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import distributed
from torch.distributed import FileStore  # type: ignore[attr-defined]

from eralab.config.schema import TrainerConfig
from eralab.distributed.launch import is_rank
from eralab.distributed.slurm import adopt_step
from eralab.errors import RunError, UsageError
from eralab.hardware import choose_device


@dataclass(frozen=True)
class Ranks:
    device: torch.device
    rank: int = 0
    count: int = 1
    indices: tuple[int, ...] = (0,)  # of the devices of this machine's ranks

    @property
    def first(self) -> bool:
        return self.rank == 0

    def from_first[T](self, work: Callable[[], T]) -> T:
        """Only rank 0 does the work. Every rank gets its result, or its refusal."""
        if self.count == 1:
            return work()
        box: list[Any] = [None]
        if self.first:
            try:
                box[0] = work()
            except (UsageError, RunError) as error:
                box[0] = error
        distributed.broadcast_object_list(box, device=torch.device("cpu"))
        if isinstance(box[0], Exception):
            raise box[0]
        return box[0]  # type: ignore[no-any-return]

    def gather[T](self, own: T) -> list[T]:
        parts = [own] * self.count
        if self.count > 1:
            distributed.all_gather_object(parts, own)
        return parts

    def largest(self, number: int) -> int:
        if self.count == 1:
            return number
        value = torch.tensor(int(number))
        distributed.all_reduce(value, distributed.ReduceOp.MAX)
        return int(value)


def join(config: TrainerConfig) -> Ranks:
    """Join the other ranks, if there are any. Lightning then finds the process group ready."""
    if is_rank() and "LOCAL_RANK" not in os.environ:
        adopt_step()
    count = int(os.environ["WORLD_SIZE"]) if is_rank() else 1
    per_node = int(os.getenv("LOCAL_WORLD_SIZE", count)) if is_rank() else 1
    indices = config.devices if isinstance(config.devices, list) else list(range(per_node))
    asked = len(indices) if isinstance(config.devices, list) else config.devices
    if config.num_nodes not in (None, count // per_node) or asked not in ("auto", -1, 1, per_node):
        raise UsageError(
            f"trainer.num_nodes={config.num_nodes} and trainer.devices={config.devices} do not match this launch, "
            f"which has {count} processes, {per_node} on each machine. Start several machines with torchrun or srun."
        )
    if "SLURM_STEP_ID" in os.environ and not isinstance(config.devices, list) and torch.cuda.device_count() == 1:
        indices = [0] * per_node  # under --gpus-per-task=1, each task sees only its own
    device = choose_device(
        config.accelerator, indices[int(os.environ["LOCAL_RANK"]) % len(indices) if count > 1 else 0]
    )
    if isinstance(config.devices, list) and device.type == "cpu":
        raise UsageError(f"trainer.devices={config.devices} names GPUs, but this run is on the CPU. Give a number.")
    if count == 1:
        return Ranks(device, indices=(device.index or 0,))

    if device.type == "cuda":
        torch.cuda.set_device(device)
    else:
        device = torch.device("cpu")  # MPS has no collectives
    if not distributed.is_initialized():
        _meet(device, count)
    ranks = Ranks(device, distributed.get_rank(), count, tuple(indices * per_node)[:per_node])
    if device.type == "cuda" and len(set(ranks.gather(str(torch.cuda.get_device_properties(device).uuid)))) < count:
        raise UsageError(f"{count} ranks need a GPU each, but some share one. Under srun, ask for one for each task.")
    return ranks


def _meet(device: torch.device, count: int) -> None:
    """The group outlives the job: under torchrun, a sweep's next job could not meet on the same store again."""
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
    store = FileStore(file, count) if (file := os.getenv("ERALAB_RENDEZVOUS")) else None
    distributed.init_process_group(backend, rank=int(os.environ["RANK"]), world_size=count, store=store)


def leave_together() -> None:
    """At exit, while the ranks are in step. srun may kill the first, which has the last word, once another has gone.

    After an error they may not be in step, and both waiting and destroying the group could hang.
    """
    with suppress(RuntimeError):  # another has gone all the same
        distributed.all_reduce(torch.tensor(0))
        distributed.destroy_process_group()
