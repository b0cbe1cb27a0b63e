"""This process's place among a job's ranks, and the few things that they agree on outside the Trainer."""

import atexit
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from lightning.fabric.plugins.environments.slurm import SLURMEnvironment
from torch import distributed

from eralab.config.schema import TrainerConfig
from eralab.distributed.launch import is_rank
from eralab.errors import RunError, UsageError
from eralab.hardware import choose_device


@dataclass(frozen=True)
class Ranks:
    device: torch.device
    rank: int = 0
    count: int = 1
    per_node: int = 1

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

    def largest(self, number: int) -> int:
        if self.count == 1:
            return number
        value = torch.tensor(int(number))
        distributed.all_reduce(value, distributed.ReduceOp.MAX)
        return int(value)


def join(config: TrainerConfig) -> Ranks:
    """Join the other ranks, if there are any. Lightning then finds the process group ready."""
    if is_rank() and "LOCAL_RANK" not in os.environ:
        _adopt_slurm()
    count = int(os.environ["WORLD_SIZE"]) if is_rank() else 1
    per_node = int(os.getenv("LOCAL_WORLD_SIZE", count)) if is_rank() else 1
    indices = config.devices if isinstance(config.devices, list) else list(range(per_node))
    asked = len(indices) if isinstance(config.devices, list) else config.devices
    if config.num_nodes not in (None, count // per_node) or asked not in ("auto", -1, 1, per_node):
        raise UsageError(
            f"trainer.num_nodes={config.num_nodes} and trainer.devices={config.devices} do not match this launch, "
            f"which has {count} processes, {per_node} on each machine. Start several machines with torchrun or srun."
        )
    device = choose_device(
        config.accelerator, indices[int(os.environ["LOCAL_RANK"]) % len(indices) if count > 1 else 0]
    )
    if isinstance(config.devices, list) and device.type == "cpu":
        raise UsageError(f"trainer.devices={config.devices} names GPUs, but this run is on the CPU. Give a number.")
    if count == 1:
        return Ranks(device)

    if device.type == "cuda":
        torch.cuda.set_device(device)
    else:
        device = torch.device("cpu")  # MPS has no collectives
    if not distributed.is_initialized():
        # The group outlives the job: under torchrun, a sweep's next job could not meet on the same store again.
        backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
        meeting = os.getenv("ERALAB_RENDEZVOUS", "env://")
        distributed.init_process_group(backend, meeting, rank=int(os.environ["RANK"]), world_size=count)
        atexit.register(distributed.destroy_process_group)
    return Ranks(device, distributed.get_rank(), count, per_node)


def _adopt_slurm() -> None:
    """Describe an srun launch in torchrun's words, so that the rest needs to know only those."""
    slurm = SLURMEnvironment(auto_requeue=False)
    count = int(os.environ["SLURM_STEP_NUM_TASKS"])
    os.environ.update(
        MASTER_ADDR=slurm.main_address,
        MASTER_PORT=str(slurm.main_port),
        RANK=str(slurm.global_rank()),
        LOCAL_RANK=str(slurm.local_rank()),
        GROUP_RANK=str(slurm.node_rank()),
        WORLD_SIZE=str(count),
        LOCAL_WORLD_SIZE=str(count // int(os.environ["SLURM_STEP_NUM_NODES"])),
    )
