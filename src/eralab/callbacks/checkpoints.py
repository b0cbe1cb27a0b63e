"""Commits each epoch. last.ckpt is written first; best.ckpt, metrics.csv and the summary follow from it."""

import io
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins import TorchCheckpointIO

from eralab.callbacks.eras import Eras
from eralab.config.schema import Config
from eralab.data.batches import Data
from eralab.data.foreign import ForeignData
from eralab.runs.checkpoints import read_best, read_checkpoint
from eralab.runs.files import replace_file
from eralab.runs.folder import FORMAT, Row, RunFolder


class AtomicIO(TorchCheckpointIO):
    """Lightning's own writes through the temporary folder, which is not atomic, and hides permission errors."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None) -> None:
        # A subclass's save_hyperparameters() would store objects that cannot be loaded safely. The config has them.
        checkpoint.pop("hyper_parameters", None)
        content = io.BytesIO()  # torch would turn a full disk's error into one of its own
        torch.save(checkpoint, content)
        replace_file(Path(path), content.getbuffer())

    def load_checkpoint(self, path: str | Path, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return read_checkpoint(Path(path))


class Commit(Checkpoint):
    """Lightning calls a Checkpoint after every other callback, so the epoch is complete by then."""

    def __init__(
        self,
        folder: RunFolder,
        config: Config,
        data: Data | ForeignData,
        eras: Eras,
        listeners: Sequence[Callable[[Row], None]],
    ) -> None:
        self.folder, self.eras, self.listeners = folder, eras, listeners
        self.description = {"format": FORMAT, "config": config.model_dump(), "data": asdict(data.spec)}
        if isinstance(data, Data):  # so that `eval --data` knows the training samples, whatever became of their files
            self.description["trained_on"] = data.splits["train"].digests
        self.started = time.perf_counter()

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self.started

    def state_dict(self) -> dict[str, Any]:
        return {"seconds": self.seconds}

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint["eralab"] = self.description

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        row = self.eras.history[-1]
        row |= {key: float(value) for key, value in trainer.callback_metrics.items() if key not in row}
        trainer.save_checkpoint(self.folder.last, weights_only=False)
        if trainer.is_global_zero:
            self._copy_if_best()
            row["seconds"] = time.perf_counter() - self.eras.started
            self._write_records()
            for listener in self.listeners:
                listener(row)

    def restore(self, checkpoint: dict[str, Any]) -> None:
        """Take up a run's state from its last.ckpt."""
        self.eras.load_state_dict(checkpoint["callbacks"][self.eras.state_key])
        self.started -= checkpoint["callbacks"][self.state_key]["seconds"]

    def check_best(self) -> None:
        """Better to learn now than after more training that best.ckpt is damaged or wrong."""
        at = self.eras.course.at
        if at.best_epoch not in (None, at.epoch - 1):
            read_best(self.folder)

    def repair(self) -> None:
        """Redo whatever a kill may have cut off after last.ckpt."""
        self._copy_if_best()
        self._write_records()

    def _copy_if_best(self) -> None:
        at = self.eras.course.at
        if at.best_epoch == at.epoch - 1:
            replace_file(self.folder.best, self.folder.last.read_bytes())

    def _write_records(self) -> None:
        at, history = self.eras.course.at, self.eras.history
        best = {} if at.best_epoch is None else history[at.best_epoch]
        self.folder.write_metrics(history)
        self.folder.update_summary(
            {
                "epochs": at.epoch,
                "best_epoch": at.best_epoch,
                "val/acc": best.get("val/acc"),
                "val/loss": best.get("val/loss"),
                "stopped_early": at.stopped_early,
                "diverged_epochs": at.diverged,
                "train_seconds": self.seconds,
            }
        )
