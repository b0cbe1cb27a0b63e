"""Lightning's DDP, with each global batch divided between the ranks."""

from typing import Any, cast

import torch
from lightning.pytorch.strategies import DDPStrategy

from eralab.classifier import Classifier


class SharedBatches(DDPStrategy):
    """Every rank draws the same batches and keeps its own part of each.

    So all ranks take the same number of steps, no sample is repeated to even them out, and the batches do not
    depend on the number of ranks.
    """

    def batch_to_device(self, batch: Any, device: torch.device | None = None, dataloader_idx: int = 0) -> Any:
        inputs, labels = (part.tensor_split(self.world_size)[self.global_rank] for part in batch)
        cast(Classifier, self.lightning_module).share = len(labels) * self.world_size / len(batch[1])
        if not len(labels):  # this rank must still take part in the step, so it gets a sample that counts for nothing
            inputs, labels = (part[:1] for part in batch)
        return super().batch_to_device((inputs, labels), device, dataloader_idx)

    def on_validation_start(self) -> None:
        # Without synchronised batch norm, each rank has its own statistics, and the checkpoint will hold rank 0's.
        module = cast(Classifier, self.lightning_module)
        for buffer in module.buffers():
            torch.distributed.broadcast(buffer, src=0)
