"""An epoch's randomness follows from the seed and the epoch's number, so a resumed run repeats it."""

import random
from typing import Any

import numpy as np
import torch
from lightning import Callback, LightningModule, Trainer


def seed_from(*numbers: int) -> None:
    seed = int(np.random.SeedSequence([len(numbers), *numbers]).generate_state(1)[0])
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed(seed)
    if torch.backends.mps.is_available():
        torch.mps.manual_seed(seed)


class Seeding(Callback):
    def __init__(self, seed: int) -> None:
        self.seed = seed

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        seed_from(self.seed, trainer.current_epoch)  # the same on every rank, so all draw the same batches

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        if batch_idx == 0:  # the order is drawn; from here on, ranks need their own dropout masks
            seed_from(self.seed, trainer.current_epoch, trainer.global_rank)
