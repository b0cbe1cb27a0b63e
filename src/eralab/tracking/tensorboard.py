"""TensorBoard event files, in the run's folder."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image

from eralab.errors import require
from eralab.inference.scoring import Scores
from eralab.runs.folder import Row
from eralab.text import printable
from eralab.tracking.base import Pictures, Subject, Tracker, curves


class TensorBoard(Tracker):
    remote = False

    def __init__(self) -> None:
        require("tensorboard", "tensorboard")

    def start(self, subject: Subject) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self.writer = SummaryWriter(str(subject.folder.path / "tensorboard"))

    def step(self, step: int, progress: float, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            self.writer.add_scalar(name, value, step)

    def epoch(self, row: Row) -> None:
        self.step(row["epoch"], row["epoch"], curves(row))
        self.writer.flush()

    def pictures(self, pictures: Pictures) -> None:
        for name, file in pictures.files.items():
            with Image.open(file) as image:
                self.writer.add_image(f"pictures/{name}", np.asarray(image), pictures.epoch, dataformats="HWC")
        # Indented lines are code to TensorBoard's Markdown, so a class's name stays text.
        lines = (
            printable("    {sample}: {true}, taken for {predicted} at {confidence:.0%}".format(**row))
            for row in pictures.mistakes
        )
        self.writer.add_text("pictures/mistakes_table", "\n".join(lines), pictures.epoch)

    def finish(self, summary: Mapping[str, Any], test: Scores | None, exit_code: int) -> None:
        if test:
            self.step(summary["best_epoch"], 0, {key: summary[key] for key in ("test/acc", "test/loss")})
        self.writer.close()
