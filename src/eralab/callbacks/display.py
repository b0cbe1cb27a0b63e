"""One line an epoch and, on a terminal, a progress bar under them."""

from typing import Any

from lightning import Callback, LightningModule, Trainer
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.text import Text

from eralab.callbacks.eras import Eras
from eralab.console import Journal
from eralab.runs.folder import Row

LINE = "{:>5} {:>4} {:>9} {:>11} {:>10} {:>9} {:>8} {:>7} {:>7}"


class Display(Callback):
    def __init__(self, journal: Journal, eras: Eras) -> None:
        self.journal, self.eras, self.course = journal, eras, eras.course
        console = journal.console
        self.bar = Progress(
            TextColumn("{task.description}", style="dim"),
            BarColumn(),
            MofNCompleteColumn(),
            TimeRemainingColumn(),
            console=console,
            transient=True,
            refresh_per_second=5,
            disable=console.quiet or not console.is_terminal,  # in a notebook, rich would need ipywidgets
        )
        self.task = self.bar.add_task("")

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        header = ("epoch", "era", "rate", "train loss", "train acc", "val loss", "val acc", "best", "time")
        self.journal.say(LINE.format(*header), "bold")
        self.bar.start()

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.course.begins_era:
            self.journal.say(f"Era {self.course.at.era} begins from {self._best_weights()}.", "cyan")
        self.bar.reset(self.task, total=trainer.num_training_batches, description=f"epoch {self.course.at.epoch}")

    def on_train_batch_end(self, *args: Any, **kwargs: Any) -> None:
        self.bar.advance(self.task)

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.bar.update(self.task, description="validating")

    def epoch(self, row: Row) -> None:
        def cell(key: str, form: str, source: Row = row) -> str:
            return "-" if source.get(key) is None else format(source[key], form)

        at = self.course.at
        best = {} if at.best_epoch is None else self.eras.history[at.best_epoch]
        line = LINE.format(
            row["epoch"],
            row["era"],
            cell("lr", ".2e"),
            cell("train/loss", ".4f"),
            cell("train/acc", ".2%"),
            cell("val/loss", ".4f"),
            cell("val/acc", ".2%"),
            cell(self.course.monitor, ".2%" if self.course.monitor == "val/acc" else ".4f", best),
            cell("seconds", ".1f") + "s",
        )
        self.journal.say(Text.assemble(line, (" *", "bold green") if at.best_epoch == row["epoch"] else ""))
        if row["epoch"] in at.diverged and not self.course.done:
            self.journal.say(f"Diverged. Going back to {self._best_weights()}, at a tenth of the rate.", "yellow")
        if at.stopped_early:
            self.journal.say(f"Stopping early: {at.stale} validations without a new best.", "cyan")

    def _best_weights(self) -> str:
        best = self.course.at.best_epoch
        return "the initial weights" if best is None else f"the weights of epoch {best}"

    def on_train_end(self, *args: Any) -> None:
        if not self.bar.disable:
            self.bar.stop()

    on_exception = on_train_end  # type: ignore[assignment]
