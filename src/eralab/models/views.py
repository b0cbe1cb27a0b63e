"""Test-time augmentation."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn


class Views(nn.Module):
    """The log of a network's mean probabilities over an image, its four shifts and, with `flip`, their mirrors."""

    def __init__(self, network: Callable[[Tensor], Tensor], shift: int, flip: bool) -> None:
        super().__init__()
        self.network, self.shift, self.flip = network, shift, flip

    def forward(self, x: Tensor) -> Tensor:
        views = [x, *(shifted(x, side * self.shift, axis) for axis in (-2, -1) for side in (-1, 1) if self.shift)]
        views += [view.flip(-1) for view in views if self.flip]
        return mean_of([self.network(view) for view in views])


def shifted(x: Tensor, by: int, axis: int) -> Tensor:
    """The edge's values fill what the shift uncovers."""
    size = x.shape[axis]
    return x.index_select(axis, (torch.arange(size, device=x.device) - by).clamp(0, size - 1))


def mean_of(logits: list[Tensor]) -> Tensor:
    """Scores whose probabilities are the mean of the given ones'."""
    return torch.stack(logits).log_softmax(-1).logsumexp(0) - math.log(len(logits))
