"""One entry of a network's `layers`: an operation, and the options that any entry may add to it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Literal, Self

import torch
from torch import Tensor, nn

from eralab.arguments import Count, Fraction, Positive
from eralab.models.geometry import Shape, Sizes
from eralab.models.layers import BatchNorm, Dropout, Maxout, Pool, PoolMode

Activation = Literal["sigmoid", "tanh", "relu", "leaky_relu", "elu", "gelu", "maxout"]
ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "sigmoid": nn.Sigmoid,
    "tanh": nn.Tanh,
    "relu": nn.ReLU,
    "leaky_relu": nn.LeakyReLU,
    "elu": nn.ELU,
    "gelu": nn.GELU,
}


def identity_(weight: Tensor) -> Tensor:
    """The first units each pass one input channel on. Any others keep their random weights."""
    first = weight[: weight.shape[1]]
    return nn.init.dirac_(first) if weight.ndim > 2 else nn.init.eye_(first)


# A number is a normal's standard deviation.
Init = Literal["kaiming", "xavier", "orthogonal", "identity", "zeros"] | Positive
INITS: dict[str, Callable[[Tensor], Tensor]] = {
    "kaiming": nn.init.kaiming_normal_,
    "xavier": nn.init.xavier_uniform_,
    "orthogonal": nn.init.orthogonal_,
    "identity": identity_,
    "zeros": nn.init.zeros_,
}


class Block(nn.Module):
    """Computes the operation, then batch norm, the activation, pooling and dropout. Pooling may come first."""

    def __init__(
        self,
        operation: nn.Module,
        shapes: Sequence[Shape],
        batch_norm: bool = False,
        activation: Activation | None = None,
        maxout: Count = 2,
        pool: Sizes | None = None,
        pool_mode: PoolMode = "max",
        pool_first: bool = False,
        dropout: Fraction = 0.0,
        init: Init | None = None,
        regularize: bool = False,
        frozen: bool = False,
    ) -> None:
        super().__init__()
        self.operation, self.regularize, self.frozen = operation, regularize, frozen
        self.signal = output_shape(operation, *shapes)

        steps: dict[str, Callable[[Shape], nn.Module]] = {}
        if pool_first:
            if not pool:
                raise ValueError("pool_first needs a pool.")
            steps["pool"] = partial(Pool, kernel=pool, mode=pool_mode)
        if batch_norm:
            steps["batch_norm"] = BatchNorm
        if activation == "maxout":
            steps["activation"] = partial(Maxout, size=maxout)
        elif activation:
            steps["activation"] = lambda _: ACTIVATIONS[activation]()
        if pool and not pool_first:
            steps["pool"] = partial(Pool, kernel=pool, mode=pool_mode)
            if activation and activation != "gelu" and pool_mode == "max":
                # A maximum commutes with an activation that never falls, so pool first and activate fewer units.
                steps["activation"] = steps.pop("activation")
        if dropout:
            steps["dropout"] = lambda _: Dropout(dropout)

        self.steps, self.shape = nn.Sequential(), self.signal
        for name, build in steps.items():
            self.steps.add_module(name, build(self.shape))
            self.shape = output_shape(self.steps[-1], self.shape)

        if init is not None:
            draw = INITS[init] if isinstance(init, str) else partial(nn.init.normal_, std=init)
            for weight in weights(operation):
                # A tiled layer stacks several kernels, each of which has its own fan-out.
                for kernel in weight.detach().split(getattr(operation, "filters", len(weight))):
                    draw(kernel)
            for name, bias in operation.named_parameters():
                if name.endswith("bias"):
                    nn.init.zeros_(bias)
        if frozen:
            self.requires_grad_(False).train()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self.modules():
            if self.frozen and isinstance(module, nn.modules.batchnorm._BatchNorm):
                module.eval()  # its statistics are frozen too
        return self

    def forward(self, *inputs: Tensor) -> Tensor:
        output: Tensor = self.steps(self.operation(*inputs))
        return output


def weights(module: nn.Module) -> list[nn.Parameter]:
    """The connection weights: no biases, and no scales of a norm."""
    scales = {p for part in module.modules() if isinstance(part, nn.LayerNorm | nn.RMSNorm) for p in part.parameters()}
    named = [(name.rpartition(".")[2], p) for name, p in module.named_parameters()]
    return [p for name, p in named if p.ndim > 1 and "bias" not in name and p not in scales]


def device_of(module: nn.Module) -> torch.device:
    return next((weight.device for weight in module.parameters()), torch.device("cpu"))


def output_shape(module: nn.Module, *shapes: Shape) -> Shape:
    with evaluating(module):
        return tuple(module(*(torch.zeros(1, *shape) for shape in shapes)).shape[1:])


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Run a module without gradients, dropout or any change to its statistics."""
    modes = {part: part.training for part in module.modules()}
    module.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for part, mode in modes.items():
            part.training = mode
