"""Lets a Classifier compute the frozen beginning of its network once for each sample, and not once an epoch."""

from contextlib import ExitStack
from typing import Any

import torch
from lightning import Callback, Trainer

from eralab.models.features import FeatureCache

STEPS = ("forward", "training_step", "validation_step")


class ReuseFeatures(Callback):
    """It stands aside for a module with steps of its own, which may read the layers that would be skipped."""

    epoch_attributes = ("batch_size",)

    def __init__(self) -> None:
        self.cache: FeatureCache | None = None
        self.step = ExitStack()

    def on_train_epoch_start(self, trainer: Trainer, pl_module: Any) -> None:
        self.searched, self.batch_size = False, 0

    def on_train_batch_start(self, trainer: Trainer, pl_module: Any, batch: Any, batch_idx: int) -> None:
        if not (self.cache.valid if self.cache else self.searched):
            self.cache, self.searched = _find_cache(trainer, pl_module, batch, self.batch_size), True
        if self.cache:
            self.batch_size = self.cache.batch_size
            augments = getattr(trainer.train_dataloader, "augment", None)
            self.step.enter_context(self.cache.serving(keep=not augments))

    def on_validation_batch_start(self, *_: Any, **__: Any) -> None:
        if self.cache and self.cache.valid:
            self.step.enter_context(self.cache.serving())

    def _end_step(self, *_: Any, **__: Any) -> None:
        self.step.close()

    on_train_batch_end = on_validation_batch_end = on_exception = _end_step


def _find_cache(trainer: Trainer, module: Any, batch: Any, batch_size: int) -> FeatureCache | None:
    # Classifier imports callbacks, so its methods are known here by their module's name.
    if any(getattr(type(module), name).__module__ != "eralab.classifier" for name in STEPS):
        return None
    network = module.network
    if all(weight.requires_grad for weight in network.parameters()) or network._compiled_call_impl:
        return None
    inputs = module.unpack(batch)[0]
    if inputs.dtype != torch.float32 or inputs.requires_grad:
        return None
    if batch_size:  # a resumed epoch may have only its short last batch left
        inputs = inputs[torch.arange(batch_size) % len(inputs)]
    with trainer.precision_plugin.forward_context():
        return FeatureCache.of(network, inputs)
