"""Four update rules that share one kind of momentum, as in the YANN toolbox.

A rule proposes a step `s`, which includes the rate. With coefficient `mu`, and `s` scaled by `1 - mu` if damped:

    v = mu v + s        then Polyak: w += v        or Nesterov: w += s + mu v

torch.optim differs: its velocity leaves the rate out, its Adagrad and Adadelta have no momentum, and its RMSprop
has epsilon outside the root. Without momentum, SGD, Adagrad and Adadelta here equal torch's.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT
from torch.optim.sgd import sgd

from eralab.arguments import Fraction, Positive

State = dict[str, Tensor]  # one parameter's moments, each zero until first written


class SGD(torch.optim.Optimizer):
    """s = -lr g. The other rules change only `direction`."""

    def __init__(
        self, params: ParamsT, lr: Positive, momentum: Fraction = 0.0, nesterov: bool = False, damped: bool = False
    ) -> None:
        super().__init__(params, {"lr": lr, "momentum": momentum, "nesterov": nesterov, "damped": damped})

    def direction(self, gradient: Tensor, state: State) -> Tensor:
        """The step is `-lr` times this. It must be a new tensor, because it is scaled in place."""
        return gradient.clone()

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        with torch.no_grad():
            for group in self.param_groups:
                for weight in group["params"]:
                    if weight.grad is not None:
                        self._update(weight, weight.grad, group)
        return loss

    def _update(self, weight: Tensor, gradient: Tensor, group: dict[str, Any]) -> None:
        state = defaultdict(lambda: torch.zeros_like(weight), self.state[weight])
        mu = group["momentum"]
        descent = self.direction(gradient, state).mul_(group["lr"] * (1 - mu if group["damped"] else 1))
        # At rate 1, torch's SGD computes exactly this momentum, and its fused form does so in one pass over memory.
        sgd(
            [weight],
            [descent],
            [state["velocity"] if mu else None],
            fused=True,
            lr=1.0,
            momentum=mu,
            nesterov=group["nesterov"],
            dampening=0.0,
            weight_decay=0.0,
            maximize=False,
        )
        self.state[weight].update(state)


class Adagrad(SGD):
    """a += g^2, s = -lr g / (sqrt(a) + eps) (Duchi et al., 2011)."""

    def __init__(self, params: ParamsT, eps: Positive = 1e-10, **options: Any) -> None:
        super().__init__(params, **options)
        self.eps = eps

    def direction(self, gradient: Tensor, state: State) -> Tensor:
        return gradient / state["squares"].addcmul_(gradient, gradient).sqrt().add_(self.eps)


class RMSProp(SGD):
    """a = rho a + (1 - rho) g^2, s = -lr g / sqrt(a + eps)."""

    def __init__(self, params: ParamsT, rho: Fraction = 0.9, eps: Positive = 1e-8, **options: Any) -> None:
        super().__init__(params, **options)
        self.rho, self.eps = rho, eps

    def average(self, squares: Tensor, value: Tensor) -> Tensor:
        return squares.mul_(self.rho).addcmul_(value, value, value=1 - self.rho)

    def direction(self, gradient: Tensor, state: State) -> Tensor:
        return self.average(state["squares"], gradient).add(self.eps).rsqrt_().mul_(gradient)


class Adadelta(RMSProp):
    """RMSProp's direction times the root mean square of the earlier directions (Zeiler, 2012)."""

    def __init__(self, params: ParamsT, eps: Positive = 1e-6, **options: Any) -> None:
        super().__init__(params, eps=eps, **options)

    def direction(self, gradient: Tensor, state: State) -> Tensor:
        delta = super().direction(gradient, state).mul_(state["deltas"].add(self.eps).sqrt_())
        self.average(state["deltas"], delta)
        return delta
