"""TensorBoard event files, in the run's folder."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from lightning.pytorch.loggers import TensorBoardLogger
from PIL import Image

from eralab.console import printable
from eralab.errors import require
from eralab.loggers.base import Pictures, RunLogger, test_values
from eralab.metrics.scores import Scores
from eralab.runs.active import ActiveRun


class TensorBoard(RunLogger, TensorBoardLogger):
    def __init__(self, run: ActiveRun, **options: Any) -> None:
        require("tensorboard", "tensorboard")
        defaults = {"save_dir": run.path / "tensorboard", "name": "", "version": "", "default_hp_metric": False}
        TensorBoardLogger.__init__(self, **defaults | options)  # type: ignore[arg-type]
        self.attach(run)

    def save(self) -> None:
        """Lightning's would write hparams.yaml, with Python objects in it. config.yaml has them all."""

    def write_step(self, values: Mapping[str, Any], step: int | None) -> None:
        TensorBoardLogger.log_metrics(self, values, step)

    def write_epoch(self, values: Mapping[str, float], epoch: int) -> None:
        self.write_step(values, epoch)
        self.experiment.flush()

    def write_pictures(self, pictures: Pictures) -> None:
        for name, file in pictures.files.items():
            with Image.open(file) as image:
                self.experiment.add_image(f"pictures/{name}", np.asarray(image), pictures.epoch, dataformats="HWC")
        # Indented lines are code to TensorBoard's Markdown, so a class's name stays text.
        lines = (
            printable("    {sample}: {true}, taken for {predicted} at {confidence:.0%}".format(**row))
            for row in pictures.mistakes
        )
        self.experiment.add_text("pictures/mistakes_table", "\n".join(lines), pictures.epoch)

    def write_outcome(self, summary: Mapping[str, Any], test: Scores | None, exit_code: int) -> None:
        self.write_step(test_values(summary), summary.get("best_epoch"))
        self.experiment.close()
