"""Stops all ranks at the same batch once any of them has been signalled."""

from typing import Any

from lightning import Callback, LightningModule, Trainer

from eralab.runs.active import ActiveRun
from eralab.signals import Stopped, handle


class StopOnSignal(Callback):
    def __init__(self, run: ActiveRun) -> None:
        self.signals, self.ranks = run.signals, run.ranks

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.signals.deferred = True

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        handle(self.signals)  # in place of Lightning's, which runs a collective inside the handler and exits with 0

    on_sanity_check_start = on_test_start = on_train_start

    def on_train_batch_start(self, *args: Any, **kwargs: Any) -> None:
        if number := self.ranks.largest(self.signals.received):
            raise Stopped(number)

    on_validation_batch_start = on_train_batch_start

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.on_train_batch_start()
        self.signals.deferred = False
