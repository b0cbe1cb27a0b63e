"""Gives eralab's loggers what Lightning has no call for: whole epochs, and the run's outcome."""

from collections.abc import Mapping
from typing import Any

from lightning import LightningModule, Trainer
from lightning.pytorch.loggers import WandbLogger

from eralab.callbacks.history import LateCallback, history_of
from eralab.loggers.base import RunLogger
from eralab.runs.checkpoints import WITHIN_EPOCH
from eralab.runs.recording import test_scores


class Tracking(LateCallback):
    epoch_attributes = ("by_step",)

    def __init__(self) -> None:
        self.loggers: list[RunLogger] = []
        self.steps = 0  # that stand, if the run goes on within an epoch

    @property
    def by_step(self) -> list[str]:
        return sorted({name for logger in self.loggers for name in logger.by_step})

    @by_step.setter
    def by_step(self, names: list[str]) -> None:
        for logger in self.loggers:
            logger.by_step.update(names)

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        self.steps = checkpoint["global_step"] if WITHIN_EPOCH in checkpoint else 0

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage == "fit" and trainer.is_global_zero:
            self.loggers = [logger for logger in trainer.loggers if isinstance(logger, RunLogger)]

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        for logger in self.loggers:
            logger.catch_up(history_of(trainer).rows, self.steps)

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        for logger in self.loggers:
            logger.progress = trainer.current_epoch + (batch_idx + 1) / trainer.num_training_batches
            logger.epoch_ending = False
        if trainer.optimizers:
            self.rate = trainer.optimizers[0].param_groups[0].get("lr")

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        every: int = trainer.log_every_n_steps  # type: ignore[attr-defined]
        stepped = (batch_idx + 1) % trainer.accumulate_grad_batches == 0
        if stepped and trainer.global_step % every == 0 and outputs and "loss" in outputs:
            for logger in self.loggers:
                if logger.wants_steps:
                    loss = float(outputs["loss"]) * trainer.accumulate_grad_batches
                    logger.log_metrics({"train/step_loss": loss, "schedule/step_lr": self.rate}, trainer.global_step)

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        for logger in self.loggers:
            logger.epoch_ending = trainer.is_last_batch or trainer.fit_loop.epoch_loop._is_training_done

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        for logger in self.loggers:
            logger.epoch_ending = True
            logger.log_epoch(history_of(trainer).rows[-1])

    def on_run_end(self, trainer: Trainer, summary: Mapping[str, Any], exit_code: int) -> None:
        for logger in self.loggers:
            logger.finish(summary, test_scores(trainer.lightning_module), exit_code)
        for other in trainer.loggers:
            if isinstance(other, WandbLogger) and not isinstance(other, RunLogger):
                other.experiment.finish(exit_code)  # or a sweep's next job would log into this run
