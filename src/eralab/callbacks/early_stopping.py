"""Patience: stop once the monitored score has not improved for a while."""

from typing import Any, Literal

from lightning import LightningModule, Trainer

from eralab.arguments import Count
from eralab.callbacks.history import History, LateCallback, history_of


class EarlyStopping(LateCallback):
    """List it after Eras, which starts the next era instead, if there is one."""

    def __init__(self, patience: Count | Literal["auto"] | None = "auto", schedule: Any = None) -> None:
        self.auto = patience == "auto"
        if patience == "auto":
            patience = None if schedule and schedule.fitted else 5
        self.patience = patience

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if self.auto and trainer.early_stopping_callbacks:  # Lightning's own, with a patience that the user chose
            self.patience = None

    def is_exhausted(self, history: History) -> bool:
        return self.patience is not None and history.stale >= self.patience

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        history = history_of(trainer)
        if self.is_exhausted(history) and trainer.fit_loop._can_stop_early:  # which heeds min_epochs
            history.stopped = trainer.should_stop = True
