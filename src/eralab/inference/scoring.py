"""Scoring a network on a split, in float32. Training's test and `eralab eval` are both this function."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from eralab.assembly import load_data
from eralab.data.batches import Batch
from eralab.errors import UsageError
from eralab.hardware import choose_device
from eralab.inference.checkpoint import Trained


@dataclass(frozen=True)
class Scores:
    logits: Tensor
    labels: Tensor

    @property
    def totals(self) -> dict[str, float]:
        n = len(self.labels)
        loss = functional.cross_entropy(self.logits.double(), self.labels)
        return {"acc": int((self.logits.argmax(1) == self.labels).sum()) / n, "loss": float(loss), "n": n}


def score(network: nn.Module, batches: Iterable[Batch], device: torch.device) -> Scores:
    network.to(device).eval()
    # Left to itself, cuDNN would compute float32 convolutions with 10-bit fractions.
    with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        logits, labels = zip(*((network(inputs.to(device)), labels) for inputs, labels in batches), strict=True)
    return Scores(torch.cat(logits).cpu(), torch.cat(labels).cpu())


def evaluate(trained: Trained, split: str) -> Scores:
    """Score a model on a split of the data that it was trained with."""
    data = load_data(trained.config.data)
    if data.spec.fingerprint != trained.spec.fingerprint:
        raise UsageError("The data has changed since this run was trained, so the score would not be the run's.")
    device = choose_device("cpu" if trained.config.trainer.accelerator == "cpu" else "auto")
    return score(trained.network, data.batches(split, device), device)
