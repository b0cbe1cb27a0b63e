"""Reading a checkpoint as data, and rebuilding its model from it alone."""

import pickle
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from eralab.assembly import build_network
from eralab.config.schema import Config
from eralab.config.targets import require_known_targets
from eralab.data.batches import Spec
from eralab.errors import UsageError
from eralab.hardware import choose_device
from eralab.models.views import Views
from eralab.runs.folder import check_format


def read_checkpoint(path: Path) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(path) as archive:  # torch.load skips the checksums
            if archive.testzip():
                raise zipfile.BadZipFile("a checksum does not match")
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except (FileNotFoundError, PermissionError) as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except pickle.UnpicklingError:
        raise UsageError(f"{path} holds Python objects, which could run code, so it was not opened.") from None
    except Exception as error:  # damage surfaces as almost any type, depending on the bytes it hit
        raise UsageError(f"{path} is damaged, or is not a checkpoint: {error}.") from None
    own = checkpoint.get("eralab") if isinstance(checkpoint, dict) else None
    check_format(own.get("format") if isinstance(own, dict) else None, path)
    return dict(checkpoint)


def scored_weights(checkpoint: dict[str, Any]) -> dict[str, Tensor]:
    """The weight average, if the run kept one."""
    state = checkpoint["state_dict"]
    prefix = "average." if any(key.startswith("average.") for key in state) else "network."
    return {key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)}


@dataclass(eq=False)
class Trained:
    """A checkpoint's network, in evaluation mode, with what it takes to feed it."""

    network: nn.Module
    spec: Spec
    config: Config
    trusted: bool = False
    trained_on: Sequence[int] | Tensor = ()  # the training samples' digests

    @classmethod
    def load(cls, path: Path, trust: bool = False) -> "Trained":
        checkpoint = read_checkpoint(path)
        config, spec = Config.parse(checkpoint["eralab"]["config"]), Spec(**checkpoint["eralab"]["data"])
        if not trust:
            require_known_targets(config, path)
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
