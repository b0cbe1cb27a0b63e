"""Stops all ranks at the same batch once any of them has been signalled."""

import signal
import time
from typing import Any

from lightning import Callback, LightningModule, Trainer

from eralab.runs.active import ActiveRun
from eralab.signals import Stopped, handle

GRACE_SECONDS = 15  # SLURM kills a job 30 seconds after SIGTERM


class StopOnSignal(Callback):
    def __init__(self, run: ActiveRun) -> None:
        self.signals, self.ranks = run.signals, run.ranks
        self.watches_training = True  # unless SaveWithinEpoch does, to save before it stops

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.signals.deferred = True
        # Lightning's own check would have every rank wait for its GPU at each step.
        trainer.fit_loop.epoch_loop._broadcast_sigterm_tensor = lambda: None  # type: ignore[method-assign]

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        handle(self.signals)  # in place of Lightning's, which runs a collective inside the handler and exits with 0

    on_sanity_check_start = on_test_start = on_train_start

    def on_train_batch_start(self, *args: Any, **kwargs: Any) -> None:
        if self.watches_training:
            self._stop_if_signalled()

    def _stop_if_signalled(self) -> None:
        if number := self.ranks.largest(self.signals.received):
            raise Stopped(number)

    def on_validation_batch_start(self, *args: Any, **kwargs: Any) -> None:
        """The steps before a validation are saved only after it, so it gets a moment to finish."""
        waits = self.signals.received != signal.SIGINT and time.monotonic() - self.signals.time < GRACE_SECONDS
        if number := self.ranks.largest(0 if waits else self.signals.received):
            raise Stopped(number)

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._stop_if_signalled()
        self.signals.deferred = False
