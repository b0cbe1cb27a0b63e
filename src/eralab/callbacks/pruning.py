"""Lets a search end a trial that is not worth finishing."""

from collections.abc import Callable

from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint

from eralab.callbacks.eras import Eras
from eralab.distributed.ranks import Ranks
from eralab.errors import PrunedError
from eralab.runs.folder import Row


class Pruning(Checkpoint):
    """A Checkpoint only so that Lightning calls it after the epoch's commit."""

    def __init__(self, verdict: Callable[[Row, int], bool], eras: Eras, ranks: Ranks) -> None:
        self.verdict, self.eras, self.ranks = verdict, eras, ranks

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        at, history = self.eras.course.at, self.eras.history
        if self.eras.course.done or at.best_epoch is None or history[-1]["val/acc"] is None:
            return
        best = history[at.best_epoch]
        if self.ranks.from_first(lambda: self.verdict(best, at.epoch)):
            raise PrunedError(f"Pruned after epoch {at.epoch - 1}.")
