"""Pictures of a Classifier's network as it trains. They change no result."""

from typing import Any, Literal

import torch
from lightning import LightningModule, Trainer

from eralab.arguments import Count
from eralab.callbacks.history import LateCallback
from eralab.loggers.base import Pictures, RunLogger
from eralab.models.block import evaluating
from eralab.models.transfer import Wrapped
from eralab.runs.active import ActiveRun
from eralab.runs.files import replace_file


class Visualizer(LateCallback):
    def __init__(
        self, run: ActiveRun, every: Count | Literal["auto"] | None = "auto", upload_samples: bool = False
    ) -> None:
        if every == "auto":
            every = 5 if run.config.logger and run.config.module else None
        if every and not run.config.module:
            raise ValueError("pictures need a network inside a Classifier.")
        self.run, self.every, self.upload_samples = run, every, upload_samples

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        epoch = trainer.current_epoch
        last = trainer.should_stop or epoch + 1 == trainer.max_epochs or trainer.global_step == trainer.max_steps
        if not (self.every and trainer.is_global_zero and (last or epoch % self.every == 0)):
            return
        module: Any = pl_module
        network, module.scoring = Wrapped(module.scored, module.__call__), True
        try:
            with evaluating(module), torch.random.fork_rng(devices=[]):
                self._draw(network, epoch, [logger for logger in trainer.loggers if isinstance(logger, RunLogger)])
        except Exception as error:
            self.run.log.say(f"The pictures could not be drawn, so the run goes on without: {error}", "yellow")
        finally:
            module.scoring = False

    def _draw(self, network: torch.nn.Module, epoch: int, loggers: list[Any]) -> None:
        from eralab.reports.inspection import Inspection  # and with it matplotlib

        inspection, files = Inspection(network, self.run.data), {}
        for name in ("inputs", "filters", "activations", "mistakes"):
            if figure := getattr(inspection, name)():
                files[name] = self.run.path / "pictures" / f"epoch{epoch:03d}-{name}.png"
                replace_file(files[name], figure.render("png"))
        for logger in loggers:
            if self.upload_samples or self.run.data.public or not logger.remote:
                logger.log_pictures(Pictures(epoch, files, inspection.mistake_rows()))
            else:
                logger.log_pictures(Pictures(epoch, {name: files[name] for name in files if name == "filters"}, []))
