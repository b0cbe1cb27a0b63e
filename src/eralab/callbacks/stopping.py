"""Stops all ranks at the same batch once any of them has been signalled."""

from typing import Any

from lightning import Callback, LightningModule, Trainer

from eralab.distributed.ranks import Ranks
from eralab.signals import Signals, Stopped, handle


class Stopping(Callback):
    def __init__(self, signals: Signals, ranks: Ranks) -> None:
        self.signals, self.ranks = signals, ranks

    def on_sanity_check_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        handle(self.signals)  # in place of Lightning's, which runs a collective inside the handler and exits with 0

    on_train_start = on_sanity_check_start

    def on_train_batch_start(self, *args: Any, **kwargs: Any) -> None:
        if number := self.ranks.largest(self.signals.received):
            raise Stopped(number)

    on_validation_batch_start = on_train_batch_start
