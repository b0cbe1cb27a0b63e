"""3 x 3 convolutions with up to six times fewer multiplications (Lavin and Gray, 2016, arXiv 1509.09308).

Convolving is multiplying polynomials. So evaluate a tile of the input and the kernel at a few points, multiply the
values, and interpolate. Each of these steps is a matrix product, which autograd can differentiate.
"""

import math
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

LARGEST_TILE = 8  # its relative error is 3e-5, a tenth of the TF32 that CUDA trains in. It triples with each pixel more


class Axis(NamedTuple):
    """The transforms along one axis. Each takes the whole axis, with all of its tiles and its border of zeros."""

    inputs: Tensor  # (points * tiles, size)
    kernel: Tensor  # (points, 3)
    outputs: Tensor  # (size, points * tiles)


def tiling(size: int) -> tuple[int, int]:
    """The number of tiles along an axis, and the size of each."""
    tiles = math.ceil(size / LARGEST_TILE)
    return tiles, math.ceil(size / tiles)


@cache
@torch.inference_mode(False)  # since they are kept for training
def transforms(size: int) -> Axis:
    tiles, tile = tiling(size)
    # Points that are evenly spaced on a half circle lose less precision than the usual 0, 1, -1, 2, ...
    angles = torch.arange(tile + 2, dtype=torch.float64, device="cpu")[:, None] * math.pi / (tile + 2)

    def evaluation(terms: int) -> Tensor:
        powers = torch.arange(terms, device="cpu")
        return angles.sin() ** powers * angles.cos() ** powers.flip(0)

    pixels = torch.eye(tiles * tile + 2, dtype=torch.float64, device="cpu")[:, 1 : size + 1]
    inputs = pixels.unfold(0, tile + 2, tile) @ evaluation(tile + 2).inverse()
    outputs = evaluation(tile) @ pixels[1:-1].unflatten(0, (tiles, tile))
    return Axis(
        inputs.permute(2, 0, 1).flatten(0, 1).float(),
        evaluation(3).float(),
        outputs.permute(2, 1, 0).flatten(1).float(),
    )


def along_both(x: Tensor, down: Tensor, across: Tensor) -> Tensor:
    """Multiply the first two axes of (height, width, rest) by a matrix each."""
    x = (down @ x.flatten(1)).unflatten(1, x.shape[1:])
    return torch.bmm(across.expand(len(x), -1, -1), x)


def convolve(x: Tensor, weight: Tensor) -> Tensor:
    """`conv2d(x, weight, padding=1)`, with channels last."""
    (samples, channels, height, width), filters = x.shape, len(weight)
    down, across = transforms(height), transforms(width)
    # These views send the gradient back with channels last, without which batch norm takes ten times as long.
    x = x.movedim(1, -1).flatten(1).unflatten(1, (height, width, channels))
    values = along_both(x.movedim(0, 2).flatten(2), down.inputs, across.inputs)
    kernels = along_both(weight.permute(2, 3, 1, 0).flatten(2), down.kernel, across.kernel)
    # Tiles side by side pass for more samples. Those above one another cannot without a copy, so the kernels repeat.
    kernels = kernels.repeat_interleave(tiling(height)[0], dim=0).view(-1, channels, filters)
    products = torch.bmm(values.view(len(kernels), -1, channels), kernels)
    y = along_both(products.view(*values.shape[:2], -1), down.outputs, across.outputs)
    return y.view(height, width, samples, filters).permute(2, 3, 0, 1).contiguous(memory_format=torch.channels_last)


def gains(x: Tensor, weight: Tensor) -> bool:
    """Whether it should take under 70% of oneDNN's time, by a count of multiply-adds that was fitted to timings."""
    (samples, channels, height, width), filters = x.shape, len(weight)
    (rows, tall), (columns, wide) = tiling(height), tiling(width)
    products = channels * filters * (1 + 50 / (samples * columns))  # few samples do not repay moving the kernels
    transforming = 1.5 * (channels + filters) * (max(height, width) + 16)
    points = rows * (tall + 2) * columns * (wide + 2)
    return points * (products + transforming) < 0.7 * height * width * weight.numel()


def is_precise() -> bool:
    """`torch.set_float32_matmul_precision` may have products rounded to bf16, which the transforms would amplify."""
    mkldnn: Any = torch.backends.mkldnn
    return mkldnn.matmul.fp32_precision in ("none", "ieee")
