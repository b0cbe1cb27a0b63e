"""Rebuilding a model from its checkpoint."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from eralab.assembly import build_network
from eralab.config.schema import Config
from eralab.data.batches import Spec
from eralab.errors import UsageError
from eralab.hardware import choose_device
from eralab.models.views import Views
from eralab.runs.checkpoints import read_best, read_checkpoint, scored_weights
from eralab.runs.folder import RunFolder
from eralab.runs.trust import Trust


@dataclass(eq=False)
class Trained:
    """A checkpoint's network, in evaluation mode, with what it takes to feed it."""

    network: nn.Module
    spec: Spec
    config: Config
    trust: Trust
    trained_on: Sequence[int] | Tensor = ()  # the training samples' digests

    @classmethod
    def load(cls, path: Path, trust: Trust) -> "Trained":
        """From a checkpoint, or from a run's folder, which stands for its best epoch."""
        checkpoint = read_best(RunFolder(path)) if path.is_dir() else read_checkpoint(path)
        config, spec = Config.parse(checkpoint["eralab"]["config"]), Spec(**checkpoint["eralab"]["data"])
        folder = RunFolder(path) if path.is_dir() else RunFolder.around(path)
        if folder and folder.config_file.exists() and (moved := folder.config().data.arguments.get("path")):
            config = config.replace({"data.path": moved}) if "path" in config.data.arguments else config
        trust.check(config.model_dump(), path)
        with torch.random.fork_rng(devices=[]):  # opening a run leaves the caller's random numbers alone
            network = build_network(config.model, spec)
        try:
            network.load_state_dict(scored_weights(checkpoint))
        except RuntimeError as error:
            raise UsageError(f"The weights in {path} do not fit the model as its code now stands. {error}") from None
        return cls(network.eval(), spec, config, trust, checkpoint["eralab"].get("trained_on", ()))

    @property
    def scorer(self) -> nn.Module:
        """The network under the run's test-time augmentation, if it has any."""
        tta = self.config.tta
        return Views(self.network, tta.shift, tta.flip).eval() if tta.used else self.network

    def move_to_device(self) -> torch.device:
        device = choose_device("cpu" if self.config.trainer.accelerator == "cpu" else "auto")
        self.network.to(device)
        return device

    def __call__(self, inputs: Tensor) -> Tensor:
        """Class scores for a batch in the data's raw range."""
        scores: Tensor = self.scorer(self.spec.normalized(inputs))
        return scores
