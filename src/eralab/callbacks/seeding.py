"""An epoch's randomness follows from the seed and the epoch's number, so a resumed run repeats it."""

import random
from collections.abc import Iterator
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


def random_state(device: torch.device) -> dict[str, Any]:
    numpy = [part.tolist() if isinstance(part, np.ndarray) else part for part in np.random.get_state()]  # plain data
    state = {"python": random.getstate(), "numpy": tuple(numpy), "cpu": torch.get_rng_state()}
    if device.type != "cpu":
        state[device.type] = torch.get_device_module(device).get_rng_state(device)
    return state


def set_random_state(state: dict[str, Any], device: torch.device) -> None:
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    torch.set_rng_state(state["cpu"])
    if device.type != "cpu" and device.type in state:
        torch.get_device_module(device).set_rng_state(state[device.type], device)


class Seeding(Callback):
    state_key = "Seeding"

    def __init__(self, seed: int) -> None:
        self.seed = seed
        self.generators: list[torch.Generator] = []  # those that DataLoaders were given
        self.stored: list[torch.Tensor] = []

    def state_dict(self) -> dict[str, Any]:
        return {"generators": [generator.get_state() for generator in self.generators]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.stored = state_dict["generators"]

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.first_epoch = trainer.current_epoch

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        seed_from(self.seed, trainer.current_epoch)  # the same on every rank, so all draw the same batches
        if trainer.current_epoch == self.first_epoch:
            self._restart_loaders(trainer)

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        if batch_idx == 0:  # the order is drawn; from here on, ranks need their own dropout masks
            seed_from(self.seed, trainer.current_epoch, trainer.global_rank)

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        seed_from(self.seed, 0, 0, 0)

    def _restart_loaders(self, trainer: Trainer) -> None:
        """Lightning starts them before the first epoch's hooks, but after those of every other."""
        loop = trainer.fit_loop
        assert loop._combined_loader is not None
        assert loop._data_fetcher is not None
        loaders = loop._combined_loader.flattened
        owners = [*loaders, *(getattr(loader, "sampler", None) for loader in loaders)]
        given = [getattr(owner, "generator", None) for owner in owners]
        self.generators = [generator for generator in given if isinstance(generator, torch.Generator)]
        for generator, state in zip(self.generators, self.stored, strict=False):
            generator.set_state(state)
        if not any(isinstance(loader, Iterator) for loader in loaders):  # which would lose a batch
            iter(loop._data_fetcher)
