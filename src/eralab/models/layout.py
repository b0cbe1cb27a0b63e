"""Channels last, the layout in which a CPU convolves, normalises and pools fastest."""

from contextlib import suppress
from copy import deepcopy

import torch
from torch import Tensor, nn

from eralab.models.geometry import Shape


def channels_last(x: Tensor) -> Tensor:
    # `contiguous` would not do: it leaves a one-channel input as it is, and the output then comes out channels first.
    return x.to(memory_format=torch.channels_last) if x.is_cpu and x.ndim == 4 else x


def try_channels_last(network: nn.Module, shape: Shape) -> None:
    """Give each nn.Conv2d its input in that layout, unless a trial shows that the network needs the other.

    A layout changes no value, but `x.view(len(x), -1)` refuses this one. The weights keep theirs, as do checkpoints.
    """
    if not any(isinstance(part, nn.Conv2d) for part in network.modules()):
        return
    with suppress(Exception), torch.random.fork_rng(devices=[]):  # an error with another cause will come again
        trial = _hooked(deepcopy(network))
        trial.train()(torch.randn(2, *shape)).sum().backward()
        trial.eval()(torch.randn(2, *shape))
        _hooked(network)


def _hooked(network: nn.Module) -> nn.Module:
    for part in network.modules():
        if isinstance(part, nn.Conv2d):
            part.register_forward_pre_hook(_relaid)
    return network


def _relaid(_: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return tuple(map(channels_last, inputs))
