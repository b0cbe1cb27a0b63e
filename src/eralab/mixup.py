"""Mixup (Zhang et al., 2018): the worked example of a researcher's own training step. Try `module=mixup`."""

from typing import Any

import torch
from torch import Tensor

from eralab.arguments import Positive
from eralab.classifier import Classifier
from eralab.data.loader import Batch


class Mixup(Classifier):
    def __init__(self, alpha: Positive = 0.2, **options: Any) -> None:
        super().__init__(**options)
        self.mixture = torch.distributions.Beta(alpha, alpha)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        inputs, labels = self.unpack(batch)
        draw = float(self.mixture.sample())
        own = max(draw, 1 - draw)  # each sample stays mostly itself, so train/acc keeps its meaning
        partners = torch.randperm(len(labels), device=labels.device)
        logits = self(own * inputs + (1 - own) * inputs[partners])
        loss: Tensor = own * self.loss(logits, labels) + (1 - own) * self.loss(logits, labels[partners])
        return loss
