"""Channels last, the layout in which a CPU convolves, normalises and pools fastest."""

import torch
from torch import Tensor, nn


def channels_last(x: Tensor) -> Tensor:
    # `contiguous` would not do: it leaves a one-channel input as it is, and the output then comes out channels first.
    return x.to(memory_format=torch.channels_last) if x.is_cpu and x.ndim == 4 else x


def feed_channels_last(network: nn.Module) -> None:
    """Give each nn.Conv2d its input in that layout. The weights keep theirs, and so do checkpoints.

    Only on request, since `flatten` then gives a copy, and a network that writes through one would silently change.
    """
    for part in network.modules():
        if isinstance(part, nn.Conv2d):
            part.register_forward_pre_hook(_relaid)


def _relaid(_: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return tuple(map(channels_last, inputs))
