"""Scoring a run through its module's own validation_step or test_step, on a Trainer."""

import re
from typing import Any

from lightning import LightningModule, Trainer
from lightning.fabric.plugins.environments.lightning import LightningEnvironment
from lightning.pytorch.loggers.logger import DummyLogger
from lightning.pytorch.utilities.model_helpers import is_overridden

from eralab.callbacks.seeding import Seeding
from eralab.classifier import Classifier
from eralab.data.datamodule import DataModule
from eralab.data.loader import Data
from eralab.errors import UsageError
from eralab.inference.checkpoint import Trained
from eralab.runs.active import quiet_lightning
from eralab.runs.recording import test_results

STAGES = {"val": "validation", "test": "test"}


def has_own(model: Trained, split: str) -> bool:
    if not isinstance(model.module, Classifier):
        return True
    hooks = [f"{STAGES[split]}_step", f"on_{STAGES[split]}_epoch_end", "on_after_batch_transfer", "unpack"]
    return any(is_overridden(hook, model.module, Classifier) for hook in hooks)


def can_run(model: Trained, data: Any, split: str) -> bool:
    has_loader = isinstance(data, Data) or data.has(split) or is_overridden(f"{split}_dataloader", model.module)
    return bool(has_loader and is_overridden(f"{STAGES[split]}_step", model.module, LightningModule))


def evaluate(model: Trained, data: Any, split: str) -> dict[str, Any]:
    """What the module logs, without the split's name before it."""
    if not can_run(model, data, split):
        raise UsageError(
            f"To score this run, its module needs a {STAGES[split]}_step, and its data a {split}_dataloader."
        )
    datamodule = DataModule(data) if isinstance(data, Data) else data.datamodule if data.has(split) else None
    module, options = model.module, model.config.trainer
    with quiet_lightning():
        trainer = Trainer(
            accelerator=model.move_to_device().type,
            devices=1,
            precision=options.precision,  # type: ignore[arg-type]
            limit_test_batches=options.get("limit_test_batches"),
            inference_mode=options.get("inference_mode") is not False,
            plugins=LightningEnvironment(),
            callbacks=Seeding(model.config.seed or 0),
            logger=DummyLogger(),
            enable_progress_bar=False,
        )
        (trainer.test if split == "test" else trainer.validate)(module, datamodule=datamodule, verbose=False)
    results = (
        test_results(trainer, module)
        if split == "test"
        else {name: float(value) for name, value in trainer.callback_metrics.items()}
    )
    return {re.sub(rf"^{split}[/_]", "", name): value for name, value in results.items()}
