"""Forward and backward in float32 on a CPU, through PyTorch's convolutions and through Winograd's.

python benchmarks/convolutions.py
"""

from copy import deepcopy
from functools import partial

import timm
import torch
from torch import nn

from eralab.hardware import keep_freed_memory
from eralab.models.cpu import shorten_convolutions

from measuring import header, row, timed


def step(network, x):
    y = network(x)
    y.backward(torch.ones_like(y))


def compare(name, plain, shape):
    shorten_convolutions(ours := deepcopy(plain))
    x = torch.randn(shape).to(memory_format=torch.channels_last).requires_grad_()
    before, after = (timed(partial(step, network, x), 3) for network in (plain, ours))
    row(name, f"{1000 * before:,.0f} ms", f"{1000 * after:,.0f} ms", f"{before / after:.1f}x")


if __name__ == "__main__":
    keep_freed_memory()
    header("forward and backward", "PyTorch", "eralab", "ratio")
    for channels, side in ((64, 15), (160, 7), (192, 3)):
        layer = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        compare(f"{channels} channels at {side}x{side}, batch 500", layer, (500, channels, side, side))
    compare("ResNet-18 at 224x224, batch 16", timm.create_model("resnet18"), (16, 3, 224, 224))
