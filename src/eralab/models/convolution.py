"""Convolutions in 1, 2 and 3 dimensions, with weights shared everywhere, periodically or not at all."""

import math
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from eralab.arguments import Count
from eralab.models.cpu import channels_last, convolve
from eralab.models.geometry import Border, Shape, Sizes, Window, per_axis

PAD_MODES = {"zeros": "constant", "wrap": "circular", "reflect": "reflect"}


class Conv(nn.Module):
    """An ordinary convolution over inputs of `shape`: channels, then the spatial axes."""

    def __init__(
        self,
        shape: Shape,
        filters: Count,
        kernel: Sizes,
        stride: Sizes = 1,
        dilation: Sizes = 1,
        groups: Count = 1,
        border: Border = "valid",
        fill: Literal["zeros", "wrap", "reflect"] = "zeros",
        bias: bool | Literal["unshared"] = True,
    ) -> None:
        super().__init__()
        self.window = Window.over(shape, kernel, stride, dilation, border)
        self.filters, self.groups, self.fill = filters, groups, fill
        for name, count in (("input channels", shape[0]), ("filters", filters)):
            if count % groups:
                raise ValueError(f"{groups} groups do not divide {count} {name}: {count % groups} left over.")
        for size, pad in zip(shape[1:], self.window.after, strict=True):
            if fill != "zeros" and pad > (most := size - (fill == "reflect")):
                raise ValueError(f"a border of {pad} is too wide to {fill} an axis of {size}: the most is {most}.")

        self.patch = (shape[0] // groups, *self.window.kernel)
        self.weight = self.draw(filters, *self.patch)
        positions = self.window.output if bias == "unshared" else (1,) * len(self.window.output)
        self.bias = self.draw(filters, *positions) if bias else None

    def draw(self, *size: int) -> nn.Parameter:
        bound = math.prod(self.patch) ** -0.5  # as in torch.nn.Conv2d
        return nn.Parameter(torch.empty(size).uniform_(-bound, bound))

    def pad(self, x: Tensor) -> Tensor:
        return functional.pad(x, self.window.padding, PAD_MODES[self.fill])

    def forward(self, x: Tensor) -> Tensor:
        window, padding = self.window, self.window.before
        if self.fill != "zeros" or window.before != window.after:
            x, padding = self.pad(x), (0,) * len(padding)
        x = channels_last(x)
        options = (window.stride, padding, window.dilation, self.groups, self.training)
        if self.bias is not None and self.bias.numel() > self.filters:
            return convolve(x, self.weight, None, *options) + self.bias
        return convolve(x, self.weight, None if self.bias is None else self.bias.flatten(), *options)


class TiledConv(Conv):
    """A convolution that cycles through `tile` kernels along each axis (Le et al., 2010).

    `weight` holds the first position's filters, then the second's, and so on, in row-major order over the tile.
    """

    turns: Tensor

    def __init__(self, shape: Shape, tile: Sizes | None = 2, **options: Any) -> None:
        super().__init__(shape, **options)
        output = self.window.output
        tile = output if tile is None else tuple(map(min, per_axis("tile", tile, shape), output, strict=True))
        self.weight = self.draw(math.prod(tile) * self.filters, *self.patch)
        turns = torch.arange(math.prod(tile)).view(tile)
        for axis, (size, period) in enumerate(zip(output, tile, strict=True)):
            turns = turns.index_select(axis, torch.arange(size) % period)
        self.register_buffer("turns", turns.flatten(), persistent=False)  # each position's kernel

    def forward(self, x: Tensor) -> Tensor:
        window, samples, axes = self.window, x.shape[0], x.ndim - 2
        # With the samples last, each copy below moves long runs of memory instead of single numbers.
        x = self.pad(x).movedim(0, -1).contiguous()
        for axis in range(axes):
            x = x.unfold(1 + axis, window.span[axis], window.stride[axis])[..., :: window.dilation[axis]]
        # (channels, *positions, samples, *kernel) -> (positions, groups, patch, samples)
        x = x.movedim(1 + axes, -1).movedim(0, axes).reshape(-1, self.groups, math.prod(self.patch), samples)
        weight = self.weight.view(-1, self.groups, self.filters // self.groups, math.prod(self.patch))
        y = (weight.index_select(0, self.turns) @ x).view(*window.output, self.filters, samples)
        y = y.movedim(-1, 0).contiguous().movedim(-1, 1)
        return y if self.bias is None else y + self.bias


class LocallyConnected(TiledConv):
    """A convolution's wiring with no sharing: every position has its own kernel and, by default, its own bias."""

    def __init__(self, shape: Shape, bias: bool | Literal["unshared"] = "unshared", **options: Any) -> None:
        super().__init__(shape, tile=None, bias=bias, **options)
