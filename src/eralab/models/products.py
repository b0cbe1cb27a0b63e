"""Float32 matrix products through oneDNN. On AMD processors it is twice as fast as MKL, which PyTorch would use."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

SMALLEST = 2**24  # multiply-adds, below which changing the layout costs what it saves


def suits(x: Tensor, weight: Tensor) -> bool:
    if torch.compiler.is_compiling() or not (
        x.is_cpu and x.dtype == torch.float32 and torch.backends.mkldnn.is_available()
    ):
        return False
    # torch.func and the tracer know nothing of oneDNN's layout.
    transformed = torch._C._are_functorch_transforms_active() or torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
    return len(x) * weight.numel() >= SMALLEST and not (torch.is_autocast_enabled("cpu") or transformed)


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
