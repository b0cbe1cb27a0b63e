"""One line an epoch and, on a terminal, a progress bar under them."""

import math
from typing import Any

from lightning import LightningModule, Trainer
from rich import progress
from rich.text import Text

from eralab.callbacks.eras import Eras
from eralab.callbacks.history import LateCallback, find, history_of
from eralab.console import format_metric, printable
from eralab.runs.active import ActiveRun
from eralab.runs.checkpoints import WITHIN_EPOCH
from eralab.runs.folder import Row

CLASSIFIER_COLUMNS = ("train/loss", "train/acc", "val/loss", "val/acc")
MOST_COLUMNS = 5


class Progress(LateCallback):
    def __init__(self, run: ActiveRun) -> None:
        self.run_log, self.classifies = run.log, run.config.module is not None
        self.wanted = run.config.trainer.get("enable_progress_bar") is not False
        self.columns: list[str] = []
        self.within_epoch = False
        self.bar = progress.Progress(
            progress.TextColumn("{task.description}", style="dim"),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
            console=run.log.console,
            transient=True,
            refresh_per_second=5,
            disable=True,
        )
        self.task = self.bar.add_task("")

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        self.within_epoch = WITHIN_EPOCH in checkpoint

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.history, self.eras = history_of(trainer), find(trainer, Eras)
        if self.history.rows and not self.within_epoch:
            self.run_log.say(f"Continuing after epoch {len(self.history.rows) - 1}.", "cyan")

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.eras and self.eras.schedule_given and trainer.lr_scheduler_configs:
            self.run_log.say("The module's own scheduler sets the rate, so `schedule` only gives the length.", "yellow")
        if self.classifies:
            self._print_header(list(CLASSIFIER_COLUMNS))
        console = self.run_log.console  # in a notebook, rich would need ipywidgets
        self.bar.disable = (
            console.quiet or not (console.is_terminal and self.wanted) or bool(trainer.progress_bar_callback)
        )
        self.bar.start()

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.eras and self.eras.active and self.eras.state.begins_era:
            self.run_log.say(f"Era {self.eras.state.era} begins from {self._best_weights()}.", "cyan")
        total = None if math.isinf(trainer.num_training_batches) else trainer.num_training_batches
        self.bar.reset(self.task, description=f"epoch {trainer.current_epoch}")
        self.bar.tasks[0].total = total

    def on_train_batch_end(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        self.bar.update(self.task, completed=trainer.fit_loop.batch_idx + 1)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        history, row = self.history, self.history.rows[-1]
        if not self.columns:  # only now is it known what the module logs
            logged = [name for name in row if name not in ("epoch", "era", "lr", "momentum", "seconds")]
            self._print_header(sorted(logged, key=lambda name: name.startswith("val"))[-MOST_COLUMNS:])
        mark = (" *", "bold green") if history.best_epoch == row["epoch"] else ""
        self.run_log.say(Text.assemble(self._line(row), mark))
        if row["epoch"] in history.diverged and self.eras and self.eras.active and not trainer.should_stop:
            self.run_log.say(f"Diverged. Going back to {self._best_weights()}, at a tenth of the rate.", "yellow")
        if history.stopped:
            self.run_log.say(
                f"Stopping early, {row['epoch'] - (history.best_epoch or 0)} epochs after the best.", "cyan"
            )

    def _print_header(self, columns: list[str]) -> None:
        monitor = self.history.monitor
        self.columns = [*columns, monitor] if monitor and monitor not in columns else columns or ["train/loss"]
        names = [printable(name).replace("/", " ") for name in self.columns]
        self.widths = [5, 4, 9, *(max(len(name) + 1, 9) for name in names), 9, 7]
        self.run_log.say(self._aligned(["epoch", "era", "rate", *names, "best", "time"]), "bold")

    def _line(self, row: Row) -> str:
        rate = "-" if row.get("lr") is None else f"{row['lr']:.2e}"
        scores = [format_metric(name, row.get(name)) for name in self.columns]
        best = format_metric(self.history.monitor or "", self.history.best_model_score)
        return self._aligned([row["epoch"], row["era"], rate, *scores, best, f"{row['seconds']:.1f}s"])

    def _aligned(self, cells: list[Any]) -> str:
        return " ".join(f"{cell:>{width}}" for cell, width in zip(cells, self.widths, strict=True))

    def _best_weights(self) -> str:
        best = self.history.best_epoch
        return "the initial weights" if best is None else f"the weights of epoch {best}"

    def on_train_end(self, *args: Any) -> None:
        if not self.bar.disable:
            self.bar.stop()

    on_exception = on_train_end  # type: ignore[assignment]
