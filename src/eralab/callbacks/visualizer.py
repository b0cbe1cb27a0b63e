"""Pictures of the network as it trains. They change no result."""

from pathlib import Path

import torch

from eralab.callbacks.tracking import Tracking
from eralab.classifier import Classifier
from eralab.console import Journal
from eralab.data.batches import Data
from eralab.data.foreign import ForeignData
from eralab.models.block import evaluating
from eralab.runs.files import replace_file
from eralab.tracking.base import Pictures


class Visualizer:
    """`draw` is called once an epoch is committed, on rank 0 alone."""

    def __init__(
        self,
        module: Classifier,
        data: Data | ForeignData,
        folder: Path,
        journal: Journal,
        tracking: Tracking | None,
        upload_samples: bool,
    ) -> None:
        self.module, self.data, self.folder, self.journal = module, data, folder, journal
        self.tracking = tracking
        self.shares_samples = upload_samples or data.public or not (tracking and tracking.tracker.remote)

    def draw(self, epoch: int) -> None:
        try:
            with evaluating(self.module.scored), torch.random.fork_rng(devices=[]):
                self._draw(epoch)
        except Exception as error:
            self.journal.say(f"The pictures could not be drawn, so the run goes on without: {error}", "yellow")

    def _draw(self, epoch: int) -> None:
        from eralab.reports.looking import Looking  # and with it matplotlib

        looking, files = Looking(self.module.scored, self.data), {}
        for name in ("inputs", "filters", "activations", "mistakes"):
            if figure := getattr(looking, name)():
                file = self.folder / f"epoch{epoch:03d}-{name}.png"
                replace_file(file, figure.render("png"))
                if self.shares_samples or name == "filters":
                    files[name] = file
        if self.tracking:
            mistakes = looking.mistake_rows() if self.shares_samples else []
            self.tracking.pictures(Pictures(epoch, files, mistakes))
