"""Feeds a tracker, and makes sure that its failure never costs the run."""

from collections.abc import Callable, Mapping
from typing import Any

from lightning import Callback, LightningModule, Trainer

from eralab.inference.scoring import Scores
from eralab.runs.folder import Row
from eralab.tracking.base import Pictures, Subject, Tracker


class Tracking(Callback):
    def __init__(self, tracker: Tracker, subject: Subject) -> None:
        self.tracker, self.subject = tracker, subject
        self.name = type(tracker).__name__
        self.open = self.live = False  # once a call has failed, the tracker is only closed

    def start(self, history: list[Row]) -> None:
        self.open = self.live = self._guarded(self.tracker.start, self.subject)
        # A kill, a failure or a logger that is new to this run may have left epochs unsent.
        for row in history[self.subject.folder.summary().get("epochs_sent", {}).get(self.name, 0) :]:
            self.epoch(row)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        stepped = (batch_idx + 1) % trainer.accumulate_grad_batches == 0
        if (
            self.live
            and outputs
            and stepped
            and trainer.global_step % self.subject.config.trainer.log_every_n_steps == 0
        ):
            values = {
                "train/step_loss": float(outputs["loss"]) * trainer.accumulate_grad_batches,
                "schedule/step_lr": trainer.optimizers[0].param_groups[0]["lr"],
            }
            progress = trainer.current_epoch + (batch_idx + 1) / trainer.num_training_batches
            self.live = self._guarded(self.tracker.step, trainer.global_step, progress, values)

    def epoch(self, row: Row) -> None:
        self.live = self.live and self._guarded(self.tracker.epoch, row)
        if self.live:
            sent = self.subject.folder.summary().get("epochs_sent", {})
            self.subject.folder.update_summary({"epochs_sent": sent | {self.name: row["epoch"] + 1}})

    def pictures(self, pictures: Pictures) -> None:
        self.live = self.live and self._guarded(self.tracker.pictures, pictures)

    def finish(self, summary: Mapping[str, Any], test: Scores | None, exit_code: int) -> None:
        if self.open:
            self.open = self.live = False
            self._guarded(self.tracker.finish, summary, test, exit_code)

    def _guarded(self, method: Callable[..., None], *arguments: Any) -> bool:
        try:
            method(*arguments)
        except Exception as error:
            self.subject.journal.say(f"{self.name} failed, so the run goes on with its local files: {error}", "yellow")
            return False
        return True
