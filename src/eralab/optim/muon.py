"""Muon (Jordan et al., 2024) for a whole network, convolutions included."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.optimizer import ParamsT

from eralab.arguments import Count, Fraction, NonNegative, Positive
from eralab.hardware import has_bf16
from eralab.models.block import weights


class Muon(torch.optim.AdamW):
    """Hidden weights take torch.optim.Muon's step, with each filter as a row. The head and the rest take AdamW's.

    Muon's step is scaled to the size of AdamW's (Liu et al., 2025), so one rate serves both. Its momentum is betas[0].
    A bias or a norm's scale may have several axes too, so only their `network` can tell them from weights.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: Positive,
        betas: tuple[Fraction, Fraction] = (0.9, 0.99),
        weight_decay: NonNegative = 0.0,
        iterations: Count = 5,
        network: nn.Module | None = None,
    ) -> None:
        super().__init__(params, lr, betas, weight_decay=weight_decay, fused=True)
        self._step_supports_amp_scaling = False  # only AdamW's own step would unscale float16's gradients
        given = dict.fromkeys(weight for group in self.param_groups for weight in group["params"])
        in_order = given if network is None else weights(network)  # which groups do not keep
        matrices = [weight for weight in in_order if weight in given and weight.ndim > 1]
        self.hidden = [weight for weight in matrices if weight[0].numel() > 1][:-1]
        self.iterations = iterations

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        for weight in self.state.keys() - set(self.hidden):  # a stored run may have given a bias Muon's step
            self.state[weight].setdefault("exp_avg_sq", self.state[weight]["exp_avg"].square())

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        groups = {weight: group for group in self.param_groups for weight in group["params"]}
        with torch.no_grad():
            for weight in self.hidden:
                if (gradient := weight.grad) is not None:
                    group = groups[weight]
                    mu, state = group["betas"][0], self.state[weight]
                    if not state:  # AdamW expects a `step` in every state that it loads
                        state.update(step=torch.zeros(()), exp_avg=torch.zeros_like(weight))
                    ahead = gradient.lerp(state["exp_avg"].lerp_(gradient, 1 - mu), mu).flatten(1)
                    weight.mul_(1 - group["lr"] * group["weight_decay"])
                    rate = group["lr"] * 0.2 * math.sqrt(max(ahead.shape))
                    weight.sub_(orthogonalized(ahead, self.iterations).reshape_as(weight), alpha=rate)
                    weight.grad = None  # so that AdamW passes over it
        super().step()
        return loss


def orthogonalized(matrix: Tensor, iterations: int) -> Tensor:
    """With its singular values brought near 1, by Newton-Schulz iteration: in bf16, unless that is only emulated."""
    tall = len(matrix) > matrix.shape[1]
    x = (matrix.T if tall else matrix).to(torch.bfloat16 if has_bf16(matrix.device) else torch.float32)
    x = x / x.norm().clamp(min=1e-7)
    for _ in range(iterations):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.T if tall else x
