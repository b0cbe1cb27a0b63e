"""The layers other than convolutions. `shape` is that of one input sample: channels, then the spatial axes."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from eralab.arguments import Count, Fraction
from eralab.models import cpu
from eralab.models.geometry import Border, Shape, Sizes, Window, per_axis, show

PoolMode = Literal["max", "average"]
MERGES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {"add": torch.add, "multiply": torch.mul, "max": torch.maximum}


class Dense(nn.Linear):
    """A fully connected layer that flattens its input."""

    def __init__(self, shape: Shape, units: Count, bias: bool = True) -> None:
        super().__init__(math.prod(shape), units, bias)

    def forward(self, input: Tensor) -> Tensor:
        return cpu.linear(cpu.flatten(input), self.weight, self.bias)


class Pool(nn.Module):
    """Max or average pooling. A border is left out of the maximum, and counts as zeros in the average."""

    def __init__(
        self,
        shape: Shape,
        kernel: Sizes = 2,
        stride: Sizes | None = None,
        border: Border = "valid",
        mode: PoolMode = "max",
    ) -> None:
        super().__init__()
        self.window = Window.over(shape, kernel, stride or kernel, 1, border)
        self.mode = mode
        if any(map(operator.ge, self.window.after, self.window.kernel, strict=True)):
            raise ValueError(f"a border of {show(self.window.after)} fills a whole {show(self.window.kernel)} window.")

    def forward(self, x: Tensor) -> Tensor:
        if any(self.window.after):
            x = functional.pad(x, self.window.padding, value=-math.inf if self.mode == "max" else 0.0)
        if self.mode == "average" and cpu.has_few_channels(x):
            return cpu.average_pool(x, self.window.kernel, self.window.stride)
        pool = getattr(functional, f"{'max' if self.mode == 'max' else 'avg'}_pool{x.ndim - 2}d")
        if x.ndim == 5 and x.dtype == torch.bfloat16:
            x = x.float()  # a CPU has no 3-D average pooling in bf16
        y: Tensor = pool(x, self.window.kernel, self.window.stride)
        return y


class GlobalPool(nn.Module):
    """One number for each channel, whatever the input's size."""

    def __init__(self, shape: Shape, mode: PoolMode = "average") -> None:
        super().__init__()
        self.axes = tuple(range(2, 2 + len(per_axis("kernel", 1, shape))))
        self.mode = mode

    def forward(self, x: Tensor) -> Tensor:
        axes = self.axes
        if not x.is_contiguous():  # then the gradient goes back with channels last, as the input is
            x, axes = x.movedim(1, -1), tuple(axis - 1 for axis in axes)
        return x.amax(axes) if self.mode == "max" else x.mean(axes)


class Maxout(nn.Module):
    """The largest of each `size` adjacent channels (Goodfellow et al., 2013)."""

    def __init__(self, shape: Shape, size: Count = 2) -> None:
        super().__init__()
        if left := shape[0] % size:
            raise ValueError(f"maxout {size} does not divide {shape[0]} channels: {left} left over.")
        self.size = size

    def forward(self, x: Tensor) -> Tensor:
        # Channels go last because that is how a convolution leaves them in memory.
        return x.movedim(1, -1).unflatten(-1, (-1, self.size)).max(-1).values.movedim(-1, 1)  # type: ignore[no-any-return]


class BatchNorm(nn.modules.batchnorm._BatchNorm):
    """Batch normalisation for any number of spatial axes and any batch size."""

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape[0])

    def _check_input_dim(self, input: Tensor) -> None:
        pass

    def forward(self, input: Tensor) -> Tensor:
        if self.training and input.numel() == self.num_features:  # one value has no variance
            return functional.batch_norm(input, self.running_mean, self.running_var, self.weight, self.bias)
        return super().forward(input)


class Dropout(nn.Module):
    """Drops each unit with probability `p`. On a CPU this draws its mask three times faster than nn.Dropout."""

    def __init__(self, p: Fraction = 0.5) -> None:
        super().__init__()
        self.p = p

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return x
        return x * torch.rand_like(x, dtype=torch.float32).ge_(self.p).to(x.dtype) / (1 - self.p)


class Merge(nn.Module):
    """Joins several inputs, one for each of `shapes`. Concatenation is along the channels."""

    def __init__(self, shapes: Sequence[Shape], mode: Literal["add", "concatenate", "multiply", "max"] = "add") -> None:
        super().__init__()
        if len(shapes) < 2:
            raise ValueError("a merge needs at least two layers in its origin.")
        if len({shape[1:] if mode == "concatenate" else shape for shape in shapes}) > 1:
            rule = "differ only in channels" if mode == "concatenate" else "be equal"
            raise ValueError(f"cannot {mode} {' and '.join(map(show, shapes))}: the shapes must {rule}.")
        self.mode = mode

    def forward(self, *inputs: Tensor) -> Tensor:
        if self.mode == "concatenate":
            return torch.cat(inputs, 1)
        return reduce(MERGES[self.mode], inputs)
