"""What makes the layers fast on a CPU: channels last and, in float32, oneDNN's products and Winograd's convolutions."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from eralab.models import winograd
from eralab.models.geometry import Shape

SMALLEST = 2**24  # multiply-adds, below which changing the layout costs what it saves


def channels_last(x: Tensor) -> Tensor:
    """On a CPU, and on CUDA's tensor cores. Apple's GPUs have faults in this layout."""
    gains = x.is_cpu or (x.is_cuda and torch.is_autocast_enabled("cuda"))
    # `contiguous` would not do: it leaves a one-channel input as it is, and the output then comes out channels first.
    return x.to(memory_format=torch.channels_last) if gains and x.ndim == 4 else x


def feed_channels_last(network: nn.Module) -> None:
    """Give each nn.Conv2d its input in that layout. The weights keep theirs, and so do checkpoints.

    Only on request, since `flatten` then gives a copy, and a network that writes through one would silently change.
    """
    for part in network.modules():
        if isinstance(part, nn.Conv2d):
            part.register_forward_pre_hook(_relaid)
    shorten_convolutions(network)


def _relaid(_: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return tuple(map(channels_last, inputs))


def suits(x: Tensor, weight: Tensor, positions: int = 1) -> bool:
    """Whether this is a large product in float32 on a CPU, which nothing records."""
    if torch.compiler.is_compiling() or not (
        x.is_cpu and x.dtype == torch.float32 and torch.backends.mkldnn.is_available()
    ):
        return False
    # torch.func and the tracer know nothing of oneDNN's layout.
    transformed = torch._C._are_functorch_transforms_active() or torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
    large = len(x) * positions * weight.numel() >= SMALLEST
    return large and not (torch.is_autocast_enabled("cpu") or transformed)


class Product(torch.autograd.Function):
    """`a @ b.T`. oneDNN's own gradient could not be differentiated again, as a gradient penalty needs."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor) -> Tensor:
        ctx.save_for_backward(a, b)
        return functional.linear(a.to_mkldnn(), b).to_dense()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (a, b), wanted = ctx.saved_tensors, ctx.needs_input_grad
        return (
            Product.apply(gradient, b.T) if wanted[0] else None,
            Product.apply(gradient.T, a.T) if wanted[1] else None,
        )


def flatten(x: Tensor) -> Tensor:
    if x.ndim == 4 and not x.is_contiguous():
        # These views change nothing, but they send the gradient back with channels last, as the input is.
        x = x.movedim(1, -1).flatten(1).unflatten(1, (-1, x.shape[1])).mT
    return x.flatten(1)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """On AMD processors, oneDNN is twice as fast as MKL, which PyTorch would use."""
    if not suits(x, weight):
        return functional.linear(x, weight, bias)
    output: Tensor = Product.apply(x, weight)
    return output if bias is None else output + bias


def convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    groups: int,
    training: bool,
) -> Tensor:
    """Only weights that are learning take shortcuts, so no answer or cached feature depends on a batch's size."""
    learning = training and weight.requires_grad and torch.is_grad_enabled()
    plain = weight.shape[2:] == (3, 3) and stride == padding == dilation == (1, 1) and groups == 1
    if learning and plain and x.is_cpu and x.is_contiguous(memory_format=torch.channels_last):
        if (pixels := x.shape[2] * x.shape[3]) == 1:
            # Only the kernel's centre meets a pixel, but oneDNN would spend long on the gradient of the rest.
            return functional.linear(x.flatten(1), weight[:, :, 1, 1], bias)[:, :, None, None]
        if suits(x, weight, pixels) and winograd.is_precise() and winograd.gains(x, weight):
            y = winograd.convolve(x, weight)
            return y if bias is None else y + bias[:, None, None]
    direct = (torch.conv1d, torch.conv2d, torch.conv3d)[len(stride) - 1]
    return direct(x, weight, bias, stride, padding, dilation, groups)


def shorten_convolutions(network: nn.Module) -> None:
    """Send each nn.Conv2d through `convolve`. It keeps its class, by which tracers and quantizers know it."""
    for part in network.modules():
        if type(part) is nn.Conv2d and part.padding == (1, 1) and part.padding_mode == "zeros":
            vars(part)["_conv_forward"] = partial(_convolve_as, part)


def _convolve_as(layer: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return convolve(x, weight, bias, layer.stride, layer.padding, layer.dilation, layer.groups, layer.training)


def has_few_channels(x: Tensor) -> bool:
    return x.is_cpu and x.ndim == 4 and x.dtype == torch.bfloat16 and x.shape[1] < 16


def average_pool(x: Tensor, kernel: tuple[int, ...], stride: tuple[int, ...]) -> Tensor:
    """Few channels do not fill a vector register, so summing them by a convolution of ones is several times faster."""
    height, width = kernel
    ones = torch.eye(x.shape[1], dtype=x.dtype)[:, :, None, None].expand(-1, -1, height, width)
    if stride[1] == width and x.shape[3] % width == 0:  # a window's columns can pass for more channels
        x, ones = (t.movedim(1, -1).unflatten(2, (-1, width)).flatten(3).movedim(-1, 1) for t in (x, ones))
        stride = (stride[0], 1)
    return torch.conv2d(x, ones, None, stride) / (height * width)
