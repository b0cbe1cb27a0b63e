"""Commits each epoch. last.ckpt is written first; best.ckpt, metrics.csv and the summary follow from it."""

import time
from dataclasses import asdict
from typing import Any

from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint

from eralab.callbacks.history import LateCallback, all_finite, history_of
from eralab.data.loader import Data
from eralab.errors import DivergedError
from eralab.models.description import count_parameters
from eralab.runs.active import ActiveRun
from eralab.runs.checkpoint_io import keep_plain_hyperparameters
from eralab.runs.checkpoints import WITHIN_EPOCH
from eralab.runs.files import replace_file
from eralab.runs.migrations import FORMAT


class Checkpoint(LateCallback):
    state_key = "Checkpoint"

    def __init__(self, run: ActiveRun) -> None:
        self.run, self.folder = run, run.folder
        self.metrics: dict[str, Any] = {}  # the Trainer's, as the epoch ended
        self.left_out: list[str] = []
        self.within_epoch = False  # whether last.ckpt has moved on from the latest epoch's end

    def state_dict(self) -> dict[str, Any]:
        return {"seconds": self.run.seconds, "metrics": self.metrics}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if not self.fitting:  # the test loads the best epoch's state
            return
        self.run.started = time.perf_counter() - state_dict["seconds"]
        self.metrics = state_dict["metrics"]

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        self.within_epoch = WITHIN_EPOCH in checkpoint

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self.history, self.fitting, self.module = history_of(trainer), stage == "fit", pl_module
        self.history.best_model_path = str(self.folder.best)
        # Under max_steps, Lightning would take a finished epoch for one to go on with, and skip the next one's hooks.
        trainer.fit_loop._iteration_based_training = lambda: False  # type: ignore[method-assign]

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        for other in trainer.checkpoint_callbacks:
            if isinstance(other, ModelCheckpoint):  # which must not write over this run's two files
                other.CHECKPOINT_NAME_LAST = "last-lightning"
                other.filename = f"{other.filename}-lightning" if other.filename in ("best", "last") else other.filename
        if not self.run.only_tests:
            self.run.ranks.from_first(self._write_records)  # a kill may have cut them off

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Lightning steps ReduceLROnPlateau after the checkpoint is written, so a resumed run still owes that step."""
        trainer.callback_metrics.update(self.metrics)
        for config in trainer.lr_scheduler_configs if pl_module.automatic_optimization else []:
            due = config.interval == "epoch" and trainer.current_epoch % config.frequency == 0
            if config.reduce_on_plateau and due and config.monitor in self.metrics:
                pl_module.lr_scheduler_step(config.scheduler, self.metrics[config.monitor])

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        run, left_out = self.run, keep_plain_hyperparameters(checkpoint)
        if left_out != self.left_out:
            self.left_out = left_out
            run.log.say(
                f"Checkpoints leave out these hyperparameters, which are not plain data: {', '.join(left_out)}."
            )
        own = {"format": FORMAT, "config": run.job.config.model_dump(), "data": asdict(run.data.spec)}
        if isinstance(run.data, Data):  # so that `eval --data` knows the training samples, whatever became of them
            own["trained_on"] = run.data.splits["train"].digests
            if (groups := run.data.splits["train"].groups) is not None:
                own["trained_groups"] = groups[groups >= 0].unique()
        checkpoint["eralab"] = own

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.current_epoch in self.history.diverged and not all_finite(pl_module):
            raise DivergedError(f"Training diverged: a weight is not finite after epoch {trainer.current_epoch}.")
        self.metrics, self.within_epoch = dict(trainer.callback_metrics), False
        trainer.save_checkpoint(self.folder.last, weights_only=False)
        if trainer.is_global_zero:
            self.history.rows[-1]["seconds"] = time.perf_counter() - self.history.started
            self._write_records()

    def _write_records(self) -> None:
        history = self.history
        if history.best_epoch == len(history.rows) - 1 and not self.within_epoch:
            replace_file(self.folder.best, self.folder.last.read_bytes())
        self.folder.write_metrics(history.rows)
        if self.run.config.module is None:  # it may have made its layers only now
            self.folder.update_summary({"parameters": count_parameters(self.module)})
        names = [
            "val/acc",
            "val/loss",
            *(key for key in history.best if key.startswith("val") or key == history.monitor),
        ]
        earlier = self.folder.summary()
        if earlier.get("best_epoch") != history.best_epoch:  # what was measured of that epoch alone no longer holds
            names += [name for name in earlier if name.startswith("val/")]
        self.folder.update_summary(
            {
                "epochs": len(history.rows),
                "best_epoch": history.best_epoch,
                **{name: history.best.get(name) for name in names},
                "stopped_early": history.stopped,
                "diverged_epochs": history.diverged,
                "train_seconds": self.run.seconds,
            }
        )
