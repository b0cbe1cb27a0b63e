"""Each layer's weight and gradient norm, by epoch, kept in the checkpoint for the report."""

from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor, nn

from eralab.classifier import Classifier
from eralab.models.block import weights
from eralab.models.transfer import layers_of

SAMPLES = 4  # steps of an epoch whose gradients are measured


class Norms(Callback):
    epoch_attributes = ("gradients", "steps")

    def __init__(self) -> None:
        self.history: dict[str, list[dict[str, float]]] = {"weights": [], "gradients": []}

    def state_dict(self) -> dict[str, Any]:
        return self.history

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.history = state_dict

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        layers = layers_of(pl_module.network if isinstance(pl_module, Classifier) else pl_module)
        self.layers = {name: own for name, layer in layers.items() if (own := weights(layer))}

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.gradients: dict[str, list[Tensor]] = {}  # which stay on the device until the epoch ends
        batches = int(min(trainer.num_training_batches, 10_000))  # a stream has no length
        self.steps, self.every = 0, max(batches // trainer.accumulate_grad_batches // SAMPLES, 1)

    def on_before_optimizer_step(self, trainer: Trainer, pl_module: LightningModule, optimizer: Any) -> None:
        self.steps += 1
        for name, own in self.layers.items() if self.steps % self.every == self.every // 2 else ():
            if gradients := [weight.grad for weight in own if weight.grad is not None and not weight.grad.is_sparse]:
                self.gradients.setdefault(name, []).append(nn.utils.get_total_norm(gradients))

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        now = {
            "weights": {name: float(nn.utils.get_total_norm(own)) for name, own in self.layers.items()},
            "gradients": {name: float(torch.stack(norms).mean()) for name, norms in self.gradients.items()},
        }
        for what, rows in self.history.items():
            rows += [{}] * (trainer.current_epoch - len(rows)) + [now[what]]  # a stored run may have begun without
