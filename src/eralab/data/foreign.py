"""A researcher's own LightningDataModule, behind the same face as `Data`."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any

import torch

from eralab.data.batches import Batch, Spec
from eralab.errors import UsageError


class ForeignData:
    """The module's loaders must have a length and yield (inputs, labels), already prepared for the network."""

    public = False

    def __init__(self, datamodule: Any, split_seed: int) -> None:
        self.datamodule, self.split_seed = datamodule, split_seed
        with self._seeded():
            datamodule.prepare_data()
            datamodule.setup("fit")
            digest, highest, shape = hashlib.sha256(), 1, None
            for inputs, labels in self.batches("val"):
                digest.update(inputs.float().numpy().tobytes() + labels.numpy().tobytes())
                highest, shape = max(highest, int(labels.max())), tuple(inputs.shape[1:])
        if shape is None:
            raise UsageError(f"{type(datamodule).__name__}.val_dataloader yields no batches.")
        names = getattr(datamodule, "classes", None)
        if names is None:
            names = range(getattr(datamodule, "num_classes", highest + 1))
        self.spec = Spec(shape, [str(name) for name in names], [0.0], [1.0], {"val": digest.hexdigest()[:16]})
        self.description: dict[str, Any] = asdict(self.spec) | {"samples": {}, "notes": [], "warnings": []}

    @contextmanager
    def _seeded(self) -> Iterator[None]:
        """An unseeded random_split must not follow the run's seed, nor differ when the run is scored again."""
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(self.split_seed)
            yield

    def batches(self, name: str, device: torch.device | None = None) -> "ForeignBatches":
        if name == "test":
            with self._seeded():
                self.datamodule.setup("test")
        return ForeignBatches(self.datamodule, getattr(self.datamodule, f"{name}_dataloader")(), device)


@dataclass(frozen=True)
class ForeignBatches:
    datamodule: Any
    loader: Any
    device: torch.device | None

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[Batch]:
        # Being a generator, this starts the loader only once the epoch has been seeded.
        for batch in self.loader:
            batch = self.datamodule.on_before_batch_transfer(batch, 0)
            batch = self.datamodule.transfer_batch_to_device(batch, self.device or torch.device("cpu"), 0)
            inputs, labels = self.datamodule.on_after_batch_transfer(batch, 0)
            yield inputs, labels
