"""What eralab needs to know of a researcher's own LightningDataModule. Lightning drives the module itself."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch
from lightning import LightningDataModule, Trainer
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch.utils.data import IterableDataset

from eralab.data.loader import Batch, Spec, unpack
from eralab.data.splits import seeded
from eralab.errors import UsageError

FINGERPRINTED = 32  # samples of each split
MOST_BATCHES = 10_000  # to count the classes in, since a loader may never end


class ExternalData:
    """Prepares and sets up the module ahead of Lightning, because a network is built from the data's shape."""

    public = False

    def __init__(self, datamodule: LightningDataModule, split_seed: int, trainer: Trainer, classifies: bool) -> None:
        self.datamodule, self.split_seed = datamodule, split_seed
        self.after_setup: dict[str, torch.Tensor] = {}  # the state of torch's generator, for each stage that is set up
        datamodule.trainer = trainer
        if (trainer.local_rank if datamodule.prepare_data_per_node else trainer.global_rank) == 0:
            with seeded(split_seed):
                datamodule.prepare_data()
        if trainer.world_size > 1:
            torch.distributed.all_reduce(torch.zeros(1))  # a barrier that needs no device
        # Lightning's own calls then find that work done.
        datamodule.prepare_data = _nothing  # type: ignore[method-assign]
        datamodule.setup = partial(_setup_once, datamodule.setup, split_seed, self.after_setup)  # type: ignore[method-assign]
        datamodule.setup("fit")

        fingerprint = {}
        for name in filter(self.has, ("train", "val")):
            with suppress(AttributeError):  # its loader asks for the model, which is yet to be built
                if (digest := self._fingerprint(name)) == self._fingerprint(name):  # or it has randomness of its own
                    fingerprint[name] = digest
        shape, classes = self._shape_and_classes(classifies)
        self.spec = Spec(shape, classes, [0.0], [1.0], fingerprint)
        self.description: dict[str, Any] = asdict(self.spec) | {"samples": {}, "notes": [], "warnings": []}

    def has(self, name: str) -> bool:
        return is_overridden(f"{name}_dataloader", self.datamodule, LightningDataModule)

    def batches(self, name: str, device: torch.device | None = None) -> Iterator[Batch]:
        """As the Trainer would hand them to a module."""
        if not self.has(name):
            raise UsageError(f"{type(self.datamodule).__name__} has no {name}_dataloader.")
        if name == "test":
            self.datamodule.setup("test")
        for batch in self._loader(name):
            batch = self.datamodule.on_before_batch_transfer(batch, 0)
            batch = self.datamodule.transfer_batch_to_device(batch, device or torch.device("cpu"), 0)
            yield unpack(self.datamodule.on_after_batch_transfer(batch, 0))

    def count_classes(self) -> None:
        """It takes a pass over the training data, so it is done only for those who need it."""
        counts = torch.zeros(len(self.spec.classes), dtype=torch.long)
        with seeded(self.split_seed):
            endless = isinstance(getattr(self._loader("train"), "dataset", None), IterableDataset)
            for _, labels in islice(self.batches("train"), MOST_BATCHES if endless else None):
                counts += labels[labels >= 0].bincount(minlength=len(counts))
        self.spec = replace(self.spec, counts=counts.tolist())

    def _loader(self, name: str) -> Any:
        """Of several, the first."""
        loader = getattr(self.datamodule, f"{name}_dataloader")()
        several = list(loader.values()) if isinstance(loader, Mapping) else loader
        if isinstance(several, list | tuple) and several and hasattr(several[0], "dataset"):
            return several[0]
        return [] if loader is None else loader

    def _shape_and_classes(self, classifies: bool) -> tuple[tuple[int, ...], list[str]]:
        names, count = getattr(self.datamodule, "classes", None), getattr(self.datamodule, "num_classes", None)
        shape: tuple[int, ...] = ()
        highest, counting = 1, classifies and names is None and not count
        with seeded(self.split_seed), suppress(UsageError):  # only a Classifier needs batches of that form
            batches = self.batches("val" if self.has("val") else "train")
            for inputs, labels in islice(batches, MOST_BATCHES if counting else int(classifies)):
                shape, highest = tuple(inputs.shape[1:]), max(highest, int(labels.max()))
        if names is None:
            names = range(count or (highest + 1 if classifies else 0))
        return shape, [str(name) for name in names]

    def _fingerprint(self, name: str) -> str:
        """Of evenly spaced samples, where the loader has a dataset to index. A stream is left alone."""
        digest = hashlib.sha256()
        with seeded(self.split_seed):
            dataset: Any = getattr(self._loader(name), "dataset", None)
            if hasattr(dataset, "__len__") and not isinstance(dataset, IterableDataset):
                digest.update(str(len(dataset)).encode())
                with suppress(TypeError, KeyError):  # its sampler gives other keys than numbers
                    for index in range(0, len(dataset), len(dataset) // FINGERPRINTED + 1):
                        digest.update(_content(dataset[index]))
        return digest.hexdigest()[:16]


def _content(sample: Any) -> bytes:
    """Its numbers, rounded so that two processors agree. Text is left out, since it is often a path."""
    if isinstance(sample, Mapping):
        sample = list(sample.values())
    if isinstance(sample, list | tuple):
        return b"".join(map(_content, sample))
    if isinstance(sample, torch.Tensor):
        sample = sample.detach().to_dense().cpu().double()
    elif not isinstance(sample, int | float | np.ndarray | np.number) and not hasattr(sample, "__array_interface__"):
        return b""
    values = np.asarray(sample)
    return (values.round(2) + 0.0).tobytes() if values.dtype.kind in "iuf" else b""


def _nothing() -> None:
    pass


def _setup_once(setup: Any, seed: int, done: dict[str, torch.Tensor], stage: str) -> None:
    if (stage := str(getattr(stage, "value", stage))) not in done:
        with seeded(seed):
            setup(stage)
            done[stage] = torch.get_rng_state()
