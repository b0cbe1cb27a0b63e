"""Four update rules that share one kind of momentum, as in the YANN toolbox.

A rule proposes a step `s`, which includes the rate. With coefficient `mu`, and `s` scaled by `1 - mu` if damped:

    v = mu v + s        then Polyak: w += v        or Nesterov: w += s + mu v

torch.optim differs: its velocity leaves the rate out, its Adagrad and Adadelta have no momentum, and its RMSprop
has epsilon outside the root. Without momentum, SGD, Adagrad and Adadelta here equal torch's.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT
from torch.optim.sgd import sgd

from eralab.arguments import Fraction, Positive

Tensors = Sequence[Tensor]  # one for each parameter that is updated together
Moments = Callable[[str], list[Tensor]]  # their state by name, which is zero until first written


class SGD(torch.optim.Optimizer):
    """s = -lr g. The other rules change only `direction`."""

    def __init__(
        self, params: ParamsT, lr: Positive, momentum: Fraction = 0.0, nesterov: bool = False, damped: bool = False
    ) -> None:
        super().__init__(params, {"lr": lr, "momentum": momentum, "nesterov": nesterov, "damped": damped})

    def direction(self, gradients: list[Tensor], moments: Moments) -> Tensors:
        """The step is `-lr` times this. It must be new tensors, because they are scaled in place."""
        return torch._foreach_mul(gradients, 1)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        with torch.no_grad():
            for group in self.param_groups:
                weights = [weight for weight in group["params"] if weight.grad is not None]
                # A CPU is fastest while one weight stays in its cache, and a GPU with few launches.
                alone = [[weight] for weight in weights if weight.is_cpu]
                for together in filter(None, [*alone, [weight for weight in weights if not weight.is_cpu]]):
                    self._update(together, group)
        return loss

    def _update(self, weights: list[Any], group: dict[str, Any]) -> None:
        def moments(name: str) -> list[Tensor]:
            for weight in weights:
                if name not in self.state[weight]:
                    self.state[weight][name] = torch.zeros_like(weight)
            return [self.state[weight][name] for weight in weights]

        mu = group["momentum"]
        descent = list(self.direction([weight.grad for weight in weights], moments))
        torch._foreach_mul_(descent, group["lr"] * (1 - mu if group["damped"] else 1))
        velocities: list[Any] = moments("velocity") if mu else [None] * len(weights)
        # At rate 1, torch's SGD computes exactly this momentum, and its fused form does so in one pass over memory.
        sgd(
            weights,
            descent,
            velocities,
            fused=True,
            lr=1.0,
            momentum=mu,
            nesterov=group["nesterov"],
            dampening=0.0,
            weight_decay=0.0,
            maximize=False,
        )


class Adagrad(SGD):
    """a += g^2, s = -lr g / (sqrt(a) + eps) (Duchi et al., 2011)."""

    def __init__(self, params: ParamsT, eps: Positive = 1e-10, **options: Any) -> None:
        super().__init__(params, **options)
        self.eps = eps

    def direction(self, gradients: list[Tensor], moments: Moments) -> Tensors:
        torch._foreach_addcmul_(moments("squares"), gradients, gradients)
        roots = torch._foreach_sqrt(moments("squares"))
        torch._foreach_add_(roots, self.eps)
        return torch._foreach_div(gradients, roots)


class RMSProp(SGD):
    """a = rho a + (1 - rho) g^2, s = -lr g / sqrt(a + eps)."""

    def __init__(self, params: ParamsT, rho: Fraction = 0.9, eps: Positive = 1e-8, **options: Any) -> None:
        super().__init__(params, **options)
        self.rho, self.eps = rho, eps

    def average(self, squares: list[Tensor], values: list[Tensor]) -> None:
        torch._foreach_mul_(squares, self.rho)
        torch._foreach_addcmul_(squares, values, values, 1 - self.rho)

    def direction(self, gradients: list[Tensor], moments: Moments) -> Tensors:
        self.average(moments("squares"), gradients)
        directions = torch._foreach_add(moments("squares"), self.eps)
        torch._foreach_rsqrt_(directions)
        torch._foreach_mul_(directions, gradients)
        return directions


class Adadelta(RMSProp):
    """RMSProp's direction times the root mean square of the earlier directions (Zeiler, 2012)."""

    def __init__(self, params: ParamsT, eps: Positive = 1e-6, **options: Any) -> None:
        super().__init__(params, eps=eps, **options)

    def direction(self, gradients: list[Tensor], moments: Moments) -> Tensors:
        deltas, roots = list(super().direction(gradients, moments)), torch._foreach_add(moments("deltas"), self.eps)
        torch._foreach_sqrt_(roots)
        torch._foreach_mul_(deltas, roots)
        self.average(moments("deltas"), deltas)
        return deltas
