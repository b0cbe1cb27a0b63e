"""Lets a search end a trial that is not worth finishing."""

from collections.abc import Callable

from lightning import LightningModule, Trainer

from eralab.callbacks.history import LateCallback, history_of
from eralab.errors import PrunedError
from eralab.runs.folder import Row


class Pruning(LateCallback):
    """`verdict` is given the best epoch and how many are done, and says whether to give up."""

    def __init__(self, verdict: Callable[[Row, int], bool]) -> None:
        self.verdict = verdict

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        history = history_of(trainer)
        ending = (
            trainer.should_stop or len(history.rows) == trainer.max_epochs or trainer.global_step == trainer.max_steps
        )
        if ending or not (history.best and history.scored):
            return
        if trainer.strategy.broadcast(trainer.is_global_zero and self.verdict(history.best, len(history.rows))):
            raise PrunedError(f"Pruned after epoch {trainer.current_epoch}.")
