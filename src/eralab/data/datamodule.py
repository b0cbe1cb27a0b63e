"""The LightningDataModule of eralab's own data sets. They are read first, since a model needs their shape."""

from dataclasses import replace

from lightning import LightningDataModule

from eralab.data.loader import Data, Loader


class DataModule(LightningDataModule):
    """Without `divide_scoring`, each rank validates and tests on every sample, which is right however a module logs."""

    def __init__(self, data: Data, divide_scoring: bool = False) -> None:
        super().__init__()
        self.data, self.divide_scoring = data, divide_scoring

    def train_dataloader(self) -> Loader:
        return self._loader("train", divided=True)

    def val_dataloader(self) -> Loader:
        return self._loader("val", self.divide_scoring)

    def test_dataloader(self) -> Loader:
        return self._loader("test", self.divide_scoring)

    def _loader(self, split: str, divided: bool) -> Loader:
        if (trainer := self.trainer) is None:
            return self.data.batches(split)
        loader = self.data.batches(split, trainer.strategy.root_device)
        loader = replace(loader, progress=lambda: (trainer.current_epoch, trainer.max_epochs or -1))
        return replace(loader, rank=trainer.global_rank, ranks=trainer.world_size) if divided else loader
