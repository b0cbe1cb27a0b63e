"""Lightning's DDP, with a validation score that does not depend on the number of ranks."""

from typing import Any

import torch
from lightning.pytorch.strategies import DDPStrategy


class ExactDDP(DDPStrategy):
    seed = 0  # of the order in which ranks read a DataLoader

    @property
    def distributed_sampler_kwargs(self) -> dict[str, Any]:
        """A DistributedSampler would repeat samples to even the ranks out, so outside training each reads them all."""
        assert self.lightning_module is not None
        if self.lightning_module.trainer.training:
            return {**super().distributed_sampler_kwargs, "seed": self.seed}
        return {"num_replicas": 1, "rank": 0}

    def on_validation_start(self) -> None:
        # Without synchronised batch norm, each rank has its own statistics, and the checkpoint will hold rank 0's.
        assert self.lightning_module is not None
        for buffer in self.lightning_module.buffers():
            torch.distributed.broadcast(buffer, src=0)
