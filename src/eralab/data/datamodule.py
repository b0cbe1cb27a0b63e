"""The LightningDataModule through which all data reaches the Trainer."""

from collections.abc import Iterable

from lightning import LightningDataModule

from eralab.data.batches import Batch, Data
from eralab.data.foreign import ForeignData


class DataModule(LightningDataModule):
    def __init__(self, data: Data | ForeignData) -> None:
        super().__init__()
        self.data = data

    def train_dataloader(self) -> Iterable[Batch]:
        return self._batches("train")

    def val_dataloader(self) -> Iterable[Batch]:
        return self._batches("val")

    def test_dataloader(self) -> Iterable[Batch]:
        return self._batches("test")

    def _batches(self, name: str) -> Iterable[Batch]:
        if isinstance(self.data, ForeignData):
            self.data.datamodule.trainer = self.trainer  # its hooks may ask which stage is running
        return self.data.batches(name, self.trainer.strategy.root_device if self.trainer else None)
