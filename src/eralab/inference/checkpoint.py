"""Rebuilding a model from its checkpoint."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from eralab.config.instantiate import locate
from eralab.config.schema import Config
from eralab.data.loader import Spec
from eralab.errors import UsageError
from eralab.factory.network import build_network
from eralab.hardware import choose_device
from eralab.models.transfer import Wrapped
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
    module: Any = None  # the LightningModule, unless it is the stock Classifier, which adds nothing to its network
    checkpoint: dict[str, Any] = field(default_factory=dict, repr=False)

    @classmethod
    def load(cls, path: Path, trust: Trust) -> Trained:
        """From a checkpoint, or from a run's folder, which stands for its best epoch."""
        checkpoint = read_best(RunFolder(path)) if path.is_dir() else read_checkpoint(path)
        config, spec = Config.parse(checkpoint["eralab"]["config"]), Spec(**checkpoint["eralab"]["data"])
        folder = RunFolder(path) if path.is_dir() else RunFolder.around(path)
        if folder and folder.config_file.exists() and (moved := folder.config().data.arguments.get("path")):
            config = config.replace({"data.path": moved}) if "path" in config.data.arguments else config
        trust.check(config.model_dump(), path)
        config = config.located(folder.path if folder else path.parent)
        with torch.random.fork_rng(devices=[]):  # opening a run leaves the caller's random numbers alone
            network, module = _rebuild(config, spec)
        try:
            if module is None:
                network.load_state_dict(scored_weights(checkpoint))
            else:
                _restore(module, checkpoint)
        except RuntimeError as error:
            raise UsageError(f"The weights in {path} do not fit the model as its code now stands. {error}") from None
        checkpoint.pop("optimizer_states", None)
        return cls(network.eval(), spec, config, trust, checkpoint["eralab"].get("trained_on", ()), module, checkpoint)

    def require_classifier(self, command: str) -> None:
        if self.config.module is None:
            raise UsageError(
                f"{command} needs a network inside a Classifier, and this run's model is a LightningModule."
            )

    @property
    def scorer(self) -> nn.Module:
        """From prepared inputs to class scores, under the run's test-time augmentation if it has any."""
        if self.module is not None:
            return _Step(self.module, predicting=False) if self.config.module else self.network
        tta = self.config.tta
        return Views(self.network, tta.shift, tta.flip).eval() if tta.used else self.network

    @property
    def predictor(self) -> nn.Module:
        """The scorer or, in a Classifier of the researcher's, its predict_step."""
        return _Step(self.module, predicting=True) if self.module and self.config.module else self.scorer

    @property
    def inspected(self) -> nn.Module:
        """For figures: the scores of a single view, with the network's layers."""
        return self.network if self.module is None else Wrapped(self.network, partial(_one_view, self.module))

    def move_to_device(self) -> torch.device:
        device = choose_device("cpu" if self.config.trainer.accelerator == "cpu" else "auto")
        if device.type == "mps" and self.spec.encoding:  # whose rows are float64
            device = torch.device("cpu")
        (self.network if self.module is None else self.module).to(device)
        return device

    def __call__(self, inputs: Tensor) -> Tensor:
        """Class scores for a batch in the data's raw range. The model follows the batch to its device."""
        (self.network if self.module is None else self.module).to(inputs.device)
        scores: Tensor = self.predictor(self.spec.normalized(inputs))
        return scores


class _Step(nn.Module):
    """A Classifier's scores, after the hooks that the Trainer would call on a batch."""

    def __init__(self, module: Any, predicting: bool) -> None:
        super().__init__()
        self.module, self.predicting, self.training = module, predicting, False

    def forward(self, inputs: Tensor) -> Tensor:
        module, batch = self.module, _as_batch(self.module, inputs)
        scores = module.predict_step(batch, 0) if self.predicting else module.final_scores(batch[0])
        if not (isinstance(scores, Tensor) and scores.shape[1:] == (self.module.num_classes,)):
            raise UsageError("To predict or export, predict_step must return one score for each sample and class.")
        return scores


def _as_batch(module: Any, inputs: Tensor) -> Any:
    batch = inputs, inputs.new_zeros(inputs.shape[0], dtype=torch.long)
    return module.on_after_batch_transfer(module.on_before_batch_transfer(batch, 0), 0)


def _one_view(module: Any, inputs: Tensor) -> Any:
    return module(_as_batch(module, inputs)[0])


def scoring_callbacks(config: Config) -> dict[str, Any]:
    """The researcher's callbacks that act as scoring starts, as one that swaps in averaged weights does."""
    hooks = {"on_test_start", "on_test_epoch_start", "on_validation_start", "on_validation_epoch_start"}
    found = {}
    for name, entry in config.callbacks.items():
        if entry and not str(entry.get("_target_", "eralab.")).startswith(("eralab.", "lightning.")):
            bases = getattr(locate(entry["_target_"], f"callbacks.{name}"), "__mro__", [])
            own = [base for base in bases if not base.__module__.startswith("lightning.")]
            if any(hooks & vars(base).keys() for base in own) and not any(
                base.__module__.startswith("eralab.") for base in own
            ):
                found[name] = entry
    return found


def _rebuild(config: Config, spec: Spec) -> tuple[nn.Module, Any]:
    if config.module and config.module.target == "eralab.classifier.Classifier" and not scoring_callbacks(config):
        return build_network(config.model, spec), None
    from eralab.factory.module import build_classifier, build_own_module
    from eralab.runs.active import idle_trainer

    module: Any = (
        build_classifier(config, build_network(config.model, spec), spec)
        if config.module
        else build_own_module(config, spec)
    )
    module.eval().trainer = idle_trainer()
    if config.module is None:
        return module, module
    module.scoring = True
    return module.scored, module


def _restore(module: Any, checkpoint: dict[str, Any]) -> None:
    def names(state: dict[str, Any]) -> dict[str, str]:
        """torch.compile renames the weights of what it wraps."""
        return {name.replace("_orig_mod.", ""): name for name in state}

    module.on_load_checkpoint(checkpoint)
    stored = checkpoint["state_dict"]
    if names(stored).keys() != names(module.state_dict()).keys():  # it makes layers late
        module.setup("fit")
        module.configure_model()
    own = names(module.state_dict())
    state = {own.get(plain, plain): stored[name] for plain, name in names(stored).items()}
    module.load_state_dict(state, strict=module.strict_loading)
    checkpoint["state_dict"] = state
    module.eval()
