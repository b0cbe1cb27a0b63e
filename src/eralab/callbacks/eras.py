"""Sets the rate by a schedule, and rolls back to the best weights for a new era or after a divergence."""

import math
from collections.abc import Callable
from copy import deepcopy
from typing import Any

from lightning import LightningModule, Trainer

from eralab.callbacks.early_stopping import EarlyStopping
from eralab.callbacks.history import LateCallback, find, history_of
from eralab.errors import UsageError
from eralab.optim.schedules import EraState, Schedule


class Eras(LateCallback):
    """It stands down for good as soon as the Trainer holds a torch scheduler. `momentum` maps an epoch to its value."""

    state_key = "Eras"

    def __init__(self, schedule: Schedule | None, momentum: Callable[[int], float] | None = None) -> None:
        self.schedule, self.momentum = schedule or Schedule(1), momentum
        self.state = EraState(self.schedule)
        self.active = self.schedule_given = schedule is not None
        self.rates: list[float] = []  # each parameter group's, before the schedule
        self.factor = 0.0  # by which they were last multiplied

    def state_dict(self) -> dict[str, Any]:
        return {"state": self.state.state_dict(), "active": self.active, "rates": self.rates, "factor": self.factor}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.state.load_state_dict(state_dict["state"])
        self.active, self.rates, self.factor = state_dict["active"], state_dict["rates"], state_dict["factor"]

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        # Lightning restores a checkpoint's weights after this hook, and its optimizer after the next.
        if stage == "fit" and self.active:
            self.state = EraState(self.schedule, math.inf if trainer.max_epochs == -1 else trainer.max_epochs)
            self.initial: dict[str, Any] = {"state_dict": deepcopy(pl_module.state_dict())}

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.history = history_of(trainer)
        if self._in_charge(trainer):
            self.initial["optimizer_states"] = [deepcopy(optimizer.state_dict()) for optimizer in trainer.optimizers]
            self.rates = self.rates or [group["lr"] for group in _groups(trainer)]
            self._stop_if_done(trainer)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._in_charge(trainer):
            self._set_rate(trainer, 0)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._in_charge(trainer):
            if self.state.begins_era:
                self._roll_back(trainer)
            self._set_rate(trainer, 0)
        if self.momentum:
            for group in _groups(trainer):
                group["momentum"] = self.momentum(trainer.current_epoch)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        # Like a torch scheduler, this sets the next step's rate, so that other callbacks find it in place.
        if self.active and not trainer.is_last_batch:
            self._set_rate(trainer, (batch_idx + 1) // trainer.accumulate_grad_batches)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        history, state = self.history, self.state
        history.rows[-1]["era"] = state.era
        if not self.active:
            return
        if state.epoch in history.diverged:
            self._roll_back(trainer)  # now, so that no checkpoint ever holds a weight that is not finite
        patience = find(trainer, EarlyStopping)
        state.advance(history.stale if history.scored else None, bool(patience and patience.is_exhausted(history)))
        if state.begins_era:
            history.stale = 0
        if not state.done:
            self._set_rate(trainer, 0)
        self._stop_if_done(trainer)

    @property
    def ends_era(self) -> bool:
        """Whether the epoch in progress is the last of its era."""
        return self.active and self.state.epoch + 1 == self.state.era_end

    def _in_charge(self, trainer: Trainer) -> bool:
        self.active = self.active and not trainer.lr_scheduler_configs
        return self.active

    def _stop_if_done(self, trainer: Trainer) -> None:
        if self.state.done and self.state.epoch < self.state.max_epochs:  # patience has cut an earlier era short
            trainer.should_stop = True

    def _set_rate(self, trainer: Trainer, step: int) -> None:
        groups = _groups(trainer)
        if self.factor:  # a rate that someone else has set, or a group that they have added, becomes the new base
            for number, group in enumerate(groups):
                if number == len(self.rates) or group["lr"] != self.rates[number] * self.factor:
                    self.rates[number : number + 1] = [group["lr"] / self.factor]
        self.rates += [group["lr"] for group in groups[len(self.rates) :]]
        self.factor = self.state.scale * self._curve(trainer, step) * 0.1 ** len(self.history.diverged)
        for group, rate in zip(groups, self.rates, strict=True):
            group["lr"] = rate * self.factor

    def _curve(self, trainer: Trainer, step: int) -> float:
        state, before = self.state, 0
        if math.isinf(trainer.num_training_batches):
            if self.schedule.restarts and len(state.lengths) > 1:
                raise UsageError("A curve for each era needs a training loader that has a length.")
            done, steps = trainer.global_step, math.inf
        else:
            each_epoch = math.ceil(trainer.num_training_batches / trainer.accumulate_grad_batches)
            first, end = (state.era_start, state.era_end) if self.schedule.restarts else (0, state.max_epochs)
            before, done, steps = first * each_epoch, state.epoch * each_epoch + step, end * each_epoch
        if trainer.max_steps > 0:
            steps = min(steps, trainer.max_steps)
        if math.isinf(steps) and self.schedule.fitted:
            raise UsageError("This schedule needs to know the number of steps. Set +trainer.max_steps=N.")
        return self.schedule.curve(min(done, steps - 1) - before, max(steps - before, 1))  # type: ignore[arg-type]

    def _roll_back(self, trainer: Trainer) -> None:
        """The rate stays as it is, and every epoch's start sets the momentum anew."""
        rates = [group["lr"] for group in _groups(trainer)]
        if self.history.best_epoch is None:
            state = deepcopy(self.initial)
        else:
            paths = (
                getattr(callback, "best_model_path", "") for callback in [self.history, *trainer.checkpoint_callbacks]
            )
            best = trainer.strategy.load_checkpoint(next(filter(None, paths))) if trainer.is_global_zero else {}
            state = trainer.strategy.broadcast(best)
        # Lightning's WeightAveraging keeps the weights that train under a key of its own.
        trainer.lightning_module.load_state_dict(state.get("current_model_state", state["state_dict"]))
        for optimizer, moments in zip(trainer.optimizers, state["optimizer_states"], strict=True):
            if len(moments["param_groups"]) == len(optimizer.param_groups):
                optimizer.load_state_dict(moments)
        for group, rate in zip(_groups(trainer), rates, strict=True):
            group["lr"] = rate


def _groups(trainer: Trainer) -> list[dict[str, Any]]:
    return [group for optimizer in trainer.optimizers for group in optimizer.param_groups]
