"""What training minimises, and the limits that it puts on weights."""

from collections.abc import Iterable, Sequence
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional


class Loss(nn.Module):
    """Cross-entropy, or the multi-class hinge of Weston and Watkins, averaged over the samples.

    Class weights scale each sample's loss by its label's weight. Unlike torch's cross-entropy, the sum is divided by
    the number of samples and not of weights, so the gradient is the same however a batch is split.
    """

    weights: Tensor | None

    def __init__(
        self, kind: Literal["cross_entropy", "hinge"], label_smoothing: float, class_weights: Sequence[float] | None
    ) -> None:
        super().__init__()
        if kind == "hinge" and label_smoothing:
            raise ValueError("label_smoothing applies only to loss=cross_entropy.")
        self.kind, self.label_smoothing = kind, label_smoothing
        self.register_buffer(
            "weights", None if class_weights is None else torch.tensor(class_weights), persistent=False
        )

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        return self.each(logits, labels).mean()

    def each(self, logits: Tensor, labels: Tensor) -> Tensor:
        if self.kind == "hinge":
            # torch's multi_margin_loss, which has no kernel on Apple's GPUs
            margins = (1 + logits.float() - logits.float().gather(1, labels[:, None])).relu()
            is_label = torch.arange(logits.shape[1], device=labels.device) == labels[:, None]
            losses = margins.masked_fill(is_label, 0).mean(1)
        else:
            losses = functional.cross_entropy(logits, labels, reduction="none", label_smoothing=self.label_smoothing)
        return losses if self.weights is None else losses * self.weights[labels]


def balanced_weights(counts: Sequence[int]) -> list[float]:
    """Each class then weighs the same in all, and a sample 1 on average."""
    share = sum(counts) / sum(map(bool, counts))
    return [share / count if count else 0.0 for count in counts]


@torch.no_grad()
def add_penalty_gradients(weights: Iterable[Tensor], l1: float, l2: float) -> None:
    """Add the gradient of l1 * sum(|w|) + l2 * sum(w^2), which costs far less than having autograd find it."""
    for weight in weights:
        if weight.grad is not None and l1:
            weight.grad.add_(weight.sign(), alpha=l1)
        if weight.grad is not None and l2:
            weight.grad.add_(weight, alpha=2 * l2)


@torch.no_grad()
def limit_norms(weights: Iterable[Tensor], most: float) -> None:
    """Scale down each row, one unit's incoming weights, whose norm is over `most`."""
    for weight in weights:
        weight.mul_((most / weight.norm(dim=1, keepdim=True)).clamp_(max=1))


@torch.no_grad()
def update_average(average: nn.Module, network: nn.Module, decay: float, updates: int) -> None:
    """Move an exponential average towards the network, buffers included."""
    decay = min(decay, (1 + updates) / (10 + updates))  # or a short run's average would be mostly initial weights
    for mean, value in zip(average.state_dict().values(), network.state_dict().values(), strict=True):
        if mean.is_floating_point():
            mean.lerp_(value, 1 - decay)
        else:
            mean.copy_(value)
