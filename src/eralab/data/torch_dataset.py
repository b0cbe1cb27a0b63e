"""A map-style torch Dataset, split and served through DataLoaders."""

from typing import Any

import numpy as np
from lightning import LightningDataModule
from torch.utils.data import DataLoader, Subset

from eralab.data.splits import HELD_OUT
from eralab.errors import UsageError


class TorchDatasetModule(LightningDataModule):
    """One sample in ten is held out for the test, and one in ten of the rest for validation."""

    def __init__(self, dataset: Any, batch_size: int, shuffle: bool, split_seed: int, num_workers: int) -> None:
        super().__init__()
        if len(dataset) < 2 * HELD_OUT:
            raise UsageError(f"{len(dataset)} samples are too few to hold some out for validation and the test.")
        order = np.random.RandomState(split_seed).permutation(len(dataset))
        test, rest = np.split(order, [len(order) // HELD_OUT])
        val, train = np.split(rest, [len(rest) // HELD_OUT])
        self.train, self.val, self.test = (Subset(dataset, sorted(part.tolist())) for part in (train, val, test))
        self.classes, self.num_classes = getattr(dataset, "classes", None), getattr(dataset, "num_classes", None)
        self.batch_size, self.shuffle, self.num_workers = batch_size, shuffle, num_workers

    def train_dataloader(self) -> DataLoader[Any]:
        ranks = self.trainer.world_size if self.trainer else 1
        size = max(self.batch_size // ranks, 1)
        samples = -(-len(self.train) // ranks)
        lone = samples > size and samples % size == 1  # batch norm cannot train on a single sample
        return DataLoader(self.train, size, shuffle=self.shuffle, num_workers=self.num_workers, drop_last=lone)

    def val_dataloader(self) -> DataLoader[Any]:
        return DataLoader(self.val, self.batch_size, num_workers=self.num_workers)

    def test_dataloader(self) -> DataLoader[Any]:
        return DataLoader(self.test, self.batch_size, num_workers=self.num_workers)
