"""A Classifier's penalties, norm limit and weight average, under automatic and manual optimization alike."""

from functools import partial
from typing import Any

from lightning import Callback, Trainer
from torch import Tensor, nn
from torch.optim import Optimizer

from eralab.optim.objective import add_penalty_gradients, limit_norms, update_average


class Regularization(Callback):
    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        self.limited = [part.weight for part in pl_module.network.modules() if isinstance(part, nn.Linear)]
        self.scaler = getattr(trainer.precision_plugin, "scaler", None)  # under 16-mixed
        if not pl_module.automatic_optimization and (pl_module.l1 or pl_module.l2):
            # Such a module may step an optimizer that Lightning does not see, so the penalty joins each gradient.
            for weight in filter(lambda weight: weight.requires_grad, pl_module.regularized):
                weight.register_hook(partial(self._penalized, pl_module, weight))

    def _penalized(self, module: Any, weight: Tensor, gradient: Tensor) -> Tensor:
        penalty = module.l1 * weight.detach().sign() + 2 * module.l2 * weight.detach()
        return gradient + (self.scaler.scale(penalty) if self.scaler else penalty)  # type: ignore[no-any-return]

    def on_train_batch_start(self, trainer: Trainer, pl_module: Any, batch: Any, batch_idx: int) -> None:
        self.steps = trainer.global_step

    def on_before_optimizer_step(self, trainer: Trainer, pl_module: Any, optimizer: Optimizer) -> None:
        fused = getattr(optimizer, "_step_supports_amp_scaling", False) and pl_module.automatic_optimization
        if self.scaler and fused and any(weight.grad is not None for weight in pl_module.parameters()):
            self.scaler.unscale_(optimizer)  # Lightning leaves that to a fused optimizer, too late for what follows
        if pl_module.automatic_optimization:
            add_penalty_gradients(pl_module.regularized, pl_module.l1, pl_module.l2)

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        if pl_module.automatic_optimization and trainer.global_step == self.steps:
            return  # it is accumulating gradients
        if pl_module.max_norm:
            limit_norms((weight for weight in self.limited if weight.requires_grad), pl_module.max_norm)
        if pl_module.average is not None:
            batches = trainer.fit_loop.epoch_loop.total_batch_idx
            updates = self.steps if pl_module.automatic_optimization else batches
            update_average(pl_module.average, pl_module.network, pl_module.ema, updates)
