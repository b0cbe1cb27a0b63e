"""Scoring a run through its module's own validation_step or test_step, on a Trainer."""

import re
from typing import Any

from lightning import LightningModule, Trainer
from lightning.fabric.plugins.environments.lightning import LightningEnvironment
from lightning.pytorch.loggers.logger import DummyLogger
from lightning.pytorch.utilities.model_helpers import is_overridden

from eralab.callbacks.seeding import Seeding
from eralab.classifier import Classifier
from eralab.config.instantiate import as_target, instantiate
from eralab.data.datamodule import DataModule
from eralab.data.loader import Data
from eralab.errors import UsageError
from eralab.inference.checkpoint import Trained, scoring_callbacks
from eralab.runs.active import quiet_lightning
from eralab.runs.checkpoint_io import AtomicIO
from eralab.runs.recording import test_results

STAGES = {"val": "validation", "test": "test"}


def has_own(model: Trained, split: str) -> bool:
    """Whether the researcher's code could make a difference. On validation data, `eval` otherwise applies TTA."""
    config = model.config
    if config.module is None or scoring_callbacks(config):
        return True
    hooks = ["validation_step", "on_validation_epoch_end", "unpack"]
    overridden = any(is_overridden(hook, model.module, Classifier) for hook in hooks)
    return overridden or (split == "test" and not config.module.target.startswith("eralab."))


def can_run(model: Trained, data: Any, split: str) -> bool:
    has_loader = data.has(split) or is_overridden(f"{split}_dataloader", model.module)
    return bool(has_loader and is_overridden(f"{STAGES[split]}_step", model.module, LightningModule))


def evaluate(model: Trained, data: Any, split: str) -> dict[str, Any]:
    """What the module logs, without the split's name before it."""
    if not can_run(model, data, split):
        raise UsageError(
            f"To score this run, its module needs a {STAGES[split]}_step, and its data a {split}_dataloader."
        )
    datamodule: Any = None  # if the module has its own loaders
    if isinstance(data, Data):
        datamodule = DataModule(data)
    elif data.has(split):
        datamodule = data.datamodule
    module, options = model.module, model.config.trainer
    callbacks = [module.classifier_metrics] if model.config.module else []
    callbacks.append(Seeding(model.config.seed or 0))
    for name, entry in scoring_callbacks(model.config).items():
        callbacks.append(instantiate(as_target(entry, name), f"callbacks.{name}"))
    checkpoints = AtomicIO()
    checkpoints.in_hand = model.checkpoint
    with quiet_lightning():
        trainer = Trainer(
            accelerator=model.move_to_device().type,
            devices=1,
            precision=options.precision,  # type: ignore[arg-type]
            limit_test_batches=options.get("limit_test_batches"),
            inference_mode=options.get("inference_mode") is not False,
            plugins=[LightningEnvironment(), checkpoints],
            callbacks=callbacks,
            enable_checkpointing=False,
            logger=DummyLogger(),
            enable_progress_bar=False,
        )
        run = trainer.test if split == "test" else trainer.validate
        run(module, datamodule=datamodule, ckpt_path="in hand", verbose=False)
    results = (
        test_results(trainer, module)
        if split == "test"
        else {name: float(value) for name, value in trainer.callback_metrics.items()}
    )
    if split == "test" and model.config.tta.used:
        results["tta"] = True
    return {re.sub(rf"^{split}[/_]", "", name): value for name, value in results.items()}
