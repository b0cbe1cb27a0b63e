"""Mixup (Zhang et al., 2018) and CutMix (Yun et al., 2019): worked examples of a researcher's own training step."""

from typing import Any

import torch
from torch import Tensor

from eralab.arguments import Positive
from eralab.classifier import Classifier
from eralab.data.loader import Batch
from eralab.errors import UsageError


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


class CutMix(Mixup):
    """Each image gets a box of its own from another, and that image's label by the box's share of the area."""

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        inputs, labels = self.unpack(batch)
        if inputs.ndim != 4:
            raise UsageError("module=cutmix needs images. Try module=mixup.")
        sides = self.mixture.sample((len(labels), 1)).sqrt().to(inputs.device, non_blocking=True)
        rows, columns = (
            (torch.linspace(0, 1, size, device=inputs.device) - torch.rand_like(sides)).abs() < sides / 2
            for size in inputs.shape[2:]
        )
        boxes = (rows[:, :, None] & columns[:, None, :])[:, None]
        partners, lent = torch.randperm(len(labels), device=labels.device), boxes.float().mean((1, 2, 3))
        logits = self(torch.where(boxes, inputs[partners], inputs))
        return ((1 - lent) * self.loss.each(logits, labels) + lent * self.loss.each(logits, labels[partners])).mean()
