"""One row of metrics for each epoch, and which epoch is the best."""

import math
import time
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from torch import Tensor

from eralab.errors import DivergedError, UsageError

MOST_DIVERGENCES = 3


class LateCallback(Checkpoint):
    """Lightning calls a Checkpoint after other callbacks and after the module's own hook, so an epoch is complete."""


def find[C](trainer: Trainer, kind: type[C]) -> C | None:
    callbacks: list[Callback] = trainer.callbacks  # type: ignore[attr-defined]
    return next((callback for callback in callbacks if isinstance(callback, kind)), None)


def history_of(trainer: Trainer) -> History:
    if (history := find(trainer, History)) is None:
        raise UsageError("This needs a History callback, listed before those that read it.")
    return history


def merit(row: dict[str, Any], monitor: str, mode: str) -> list[float]:
    """Higher is better. Ties go to the lower validation loss, and then to the higher accuracy."""
    score = row[monitor] if mode == "max" else -row[monitor]
    return [score, -(row.get("val/loss") or 0), row.get("val/acc") or 0]


def all_finite(module: torch.nn.Module) -> bool:
    # A sum is far quicker than a test of each weight. Weights that overflow it have diverged too.
    trained = (weight for weight in module.parameters() if weight.requires_grad)  # a fixed mask may hold -inf
    tensors = [*trained, *(buffer for name, buffer in module.named_buffers() if "running_" in name)]
    sums = [tensor.detach().sum(dtype=torch.float32) for tensor in tensors if not tensor.is_complex()]
    return not sums or bool(torch.stack(sums).isfinite().all())


class History(LateCallback):
    """A row has what was logged in that epoch; of a value logged at every step, the mean.

    With `monitor=None`, the last finite epoch is the best.
    """

    state_key = "History"
    epoch_attributes = ("row", "sums", "counts", "losses", "steps", "validated")

    def __init__(self, monitor: str | None, mode: str = "min") -> None:
        self.monitor, self.mode = monitor, mode
        self.rows: list[dict[str, Any]] = []
        self.best_epoch: int | None = None
        self.stale = 0  # scored epochs since the best one
        self.diverged: list[int] = []
        self.stopped = False  # before the planned end
        self.best_model_path = ""  # set by whoever writes that file

    def state_dict(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("rows", "best_epoch", "stale", "diverged", "stopped")}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for key in self.state_dict():
            setattr(self, key, state_dict[key])

    @property
    def best(self) -> dict[str, Any]:
        return {} if self.best_epoch is None else self.rows[self.best_epoch]

    @property
    def best_model_score(self) -> float | None:
        return self.best.get(self.monitor or "")

    @property
    def scored(self) -> bool:
        """Whether the latest epoch could have become the best."""
        finite = len(self.rows) - 1 not in self.diverged
        return finite and (self.monitor is None or self.rows[-1].get(self.monitor) is not None)

    def record(self, row: dict[str, Any], finite: bool = True) -> None:
        epoch = len(self.rows)
        self.rows.append(row)
        if not finite:
            self.diverged.append(epoch)
        elif self.scored:
            self.stale += 1
            if self._is_best(row):
                self.best_epoch, self.stale = epoch, 0

    def _is_best(self, row: dict[str, Any]) -> bool:
        if self.monitor is None:
            return True
        if not math.isfinite(row[self.monitor]):
            return False
        return not self.best or merit(row, self.monitor, self.mode) > merit(self.best, self.monitor, self.mode)

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        trainer.should_stop |= self.stopped or len(self.diverged) > MOST_DIVERGENCES

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.started = time.perf_counter()
        self.row: dict[str, Any] = {"epoch": trainer.current_epoch, "era": 0}
        self.sums: dict[str, Tensor] = {}
        self.counts: dict[str, int] = {}
        self.losses: Tensor | float = 0.0
        self.steps, self.validated = 0, False
        self.seen = dict(trainer.callback_metrics)

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        if batch_idx == 0 and trainer.optimizers:
            group = trainer.optimizers[0].param_groups[0]
            momentum = group["betas"][0] if "betas" in group else group.get("momentum")
            for key, value in {"lr": group.get("lr"), "momentum": momentum}.items():
                self.row[key] = None if value is None else float(value)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        for name, value in self._newly_logged(trainer).items():
            self.sums[name] = self.sums.get(name, 0) + value.float()
            self.counts[name] = self.counts.get(name, 0) + 1
        if isinstance(outputs, dict) and isinstance(outputs.get("loss"), Tensor) and outputs["loss"].numel() == 1:
            self.losses, self.steps = self.losses + outputs["loss"].detach(), self.steps + 1

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            self.validated = True
            self.row |= {name: float(value) for name, value in self._newly_logged(trainer).items()}

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        row = trainer.strategy.broadcast(self._completed_row(trainer))
        if (
            self.monitor
            and self.monitor not in row
            and not self.best
            and (self.validated or not trainer.enable_validation)
        ):
            logged = [name for name in row if name not in ("epoch", "era", "lr", "momentum")]
            raise UsageError(f"monitor={self.monitor} is not logged. Choose from: {', '.join([*logged, 'null'])}.")
        losses = [row[name] for name in ("train/loss", "val/loss") if name in row]
        finite = math.isfinite(sum(losses)) and all_finite(pl_module)
        self.record(row, trainer.strategy.reduce_boolean_decision(finite, all=True))
        row["seconds"] = time.perf_counter() - self.started
        self.stopped = trainer.should_stop and trainer.fit_loop._can_stop_early
        trainer.should_stop |= len(self.diverged) > MOST_DIVERGENCES

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.diverged and (len(self.diverged) > MOST_DIVERGENCES or not self.best):
            raise DivergedError(
                f"Training diverged: the loss or a weight was not finite in epochs {self.diverged}. Try a lower rate."
            )
        if not self.best:
            raise DivergedError(f"No epoch gave a finite {self.monitor or 'loss'}, so this run has no result.")

    def _completed_row(self, trainer: Trainer) -> dict[str, Any]:
        row = {name: float(value) for name, value in self._newly_logged(trainer).items()} | self.row
        for name, total in self.sums.items():
            if f"{name}_epoch" not in row:
                row[name] = float(total) / self.counts[name]
        if "train/loss" not in row and self.steps:
            row["train/loss"] = float(self.losses) / self.steps * trainer.accumulate_grad_batches
        # Lightning gives a value that is logged by step and by epoch two more names.
        twins = {name + end for name in row if f"{name}_epoch" in row for end in ("_step", "_epoch")} - {self.monitor}
        return {name: value for name, value in row.items() if name not in twins}

    def _newly_logged(self, trainer: Trainer) -> dict[str, Tensor]:
        """Lightning keeps each name's last value for ever, so a new one is told by its memory."""
        new = {}
        for name, value in trainer.callback_metrics.items():
            is_scalar = isinstance(value, Tensor) and value.numel() == 1
            if is_scalar and (name not in self.seen or self.seen[name].data_ptr() != value.data_ptr()):
                self.seen[name] = new[name] = value
        return new
