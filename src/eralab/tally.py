"""Loss and accuracy over an epoch."""

from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric


class Tally(Metric):
    """Counts each sample on each rank once. No update waits for a GPU."""

    loss: Tensor
    samples: Tensor
    correct: Tensor
    judged: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.add_state("loss", torch.tensor(0.0), "sum")
        for count in ("samples", "correct", "judged"):
            self.add_state(count, torch.tensor(0), "sum")

    def update(self, loss: Tensor, logits: Tensor | None, labels: Tensor, counts: bool = True) -> None:
        if counts:
            self.loss += loss * len(labels)
            self.samples += len(labels)
            if logits is not None and logits.shape[:1] == labels.shape:
                self.correct += (logits.argmax(1) == labels).sum()
                self.judged += len(labels)

    def compute(self) -> dict[str, Any]:
        judged = int(self.judged)
        return {"loss": float(self.loss) / int(self.samples), "acc": int(self.correct) / judged if judged else None}
