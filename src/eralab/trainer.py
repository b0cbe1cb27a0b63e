"""From the configuration to the Course, the LightningModule and Lightning's Trainer."""

import logging
import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.fabric.plugins.environments.lightning import LightningEnvironment
from lightning.fabric.plugins.environments.torchelastic import TorchElasticEnvironment
from lightning.pytorch import profilers
from lightning.pytorch.strategies import SingleDeviceStrategy, Strategy
from torch import nn

from eralab.callbacks.checkpoints import AtomicIO
from eralab.classifier import Classifier
from eralab.config.schema import Config, Ramp
from eralab.config.targets import build
from eralab.data.batches import Data
from eralab.data.foreign import ForeignData
from eralab.distributed.batch_norm import SyncBatchNorm
from eralab.distributed.ranks import Ranks
from eralab.distributed.strategy import SharedBatches
from eralab.errors import UsageError
from eralab.optim.course import Course
from eralab.optim.schedules import Schedule

PROFILERS = {
    "simple": profilers.SimpleProfiler,
    "advanced": profilers.AdvancedProfiler,
    "pytorch": profilers.PyTorchProfiler,
}
PASSED_ON = {
    "precision",
    "accumulate_grad_batches",
    "gradient_clip_val",
    "gradient_clip_algorithm",
    "limit_train_batches",
    "limit_val_batches",
    "num_sanity_val_steps",
    "deterministic",
    "detect_anomaly",
}


def build_course(config: Config) -> Course:
    schedule = build(config.schedule, "schedule")
    if not isinstance(schedule, Schedule):
        raise UsageError(f"schedule._target_={config.schedule.target} must give an eralab.optim.Schedule.")
    trainer, patience = config.trainer, config.callbacks.early_stopping.patience
    return Course(schedule, trainer.max_epochs, patience, config.monitor, trainer.check_val_every_n_epoch)


def build_module(config: Config, network: nn.Module, classes: int) -> Classifier:
    arguments, momentum = {"lr": config.optimizer.lr}, config.optimizer.momentum
    if momentum is not None:
        arguments["momentum"] = momentum.start if isinstance(momentum, Ramp) else momentum

    def make_optimizer(parameters: Iterable[nn.Parameter]) -> Any:
        if not (trainable := [parameter for parameter in parameters if parameter.requires_grad]):
            raise UsageError("Every layer is frozen, so there is nothing to train.")
        return build(config.optimizer, "optimizer", arguments, params=trainable, network=network)

    module = build(config.module, "module", network=network, num_classes=classes, make_optimizer=make_optimizer)
    if not isinstance(module, Classifier):
        raise UsageError(f"module._target_={config.module.target} must be a subclass of eralab.classifier.Classifier.")
    # The Trainer will make its own, but by then the run has a folder.
    if not isinstance(module.configure_optimizers(), torch.optim.Optimizer):
        raise UsageError("configure_optimizers must return one optimizer and no scheduler: `schedule` sets the rate.")
    return module


def check_limits(config: Config, data: Data | ForeignData) -> None:
    for name, limit in (("train", config.trainer.limit_train_batches), ("val", config.trainer.limit_val_batches)):
        if limit and limit < 1 and limit * (batches := len(data.batches(name))) < 1:
            raise UsageError(f"trainer.limit_{name}_batches={limit} leaves none of the {batches} batches.")


def build_trainer(config: Config, epochs: int, ranks: Ranks, folder: Path, callbacks: list[Callback]) -> Trainer:
    options = config.trainer
    strategy: Strategy = SingleDeviceStrategy(ranks.device)
    if ranks.count > 1:
        # DDP's own broadcast of buffers would come on every step. Once for each validation is enough.
        unused = options.find_unused_parameters or bool(config.freeze.layers)
        strategy = SharedBatches(broadcast_buffers=False, find_unused_parameters=unused)
    if not torch.cuda.device_count():
        # Lightning sets this, and every optimizer step then spends half a millisecond looking for NVIDIA's library.
        os.environ.pop("PYTORCH_NVML_BASED_CUDA_CHECK", None)
    plugins: list[Any] = [AtomicIO(), TorchElasticEnvironment() if ranks.count > 1 else LightningEnvironment()]
    if ranks.count > 1 and ranks.device.type == "cuda":
        plugins.append(SyncBatchNorm())
    return Trainer(
        accelerator=ranks.device.type,
        devices=ranks.per_node,
        num_nodes=ranks.count // ranks.per_node,
        strategy=strategy,
        # Naming the environment keeps Lightning from requeueing under SLURM with a checkpoint of its own.
        plugins=plugins,
        use_distributed_sampler=False,
        max_epochs=epochs,
        callbacks=callbacks,
        default_root_dir=folder,
        profiler=PROFILERS[options.profiler](folder, "profile") if options.profiler and ranks.first else None,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        **options.model_dump(include=PASSED_ON),
    )


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Hide Lightning's notices and advertisements, and the warnings that are about choices made here on purpose."""
    loggers = [logging.getLogger(name) for name in ("lightning.pytorch", "lightning.fabric")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.WARNING)
    with warnings.catch_warnings():
        for message in (
            "GPU available but not used",
            r"`isinstance\(treespec, LeafSpec\)` is deprecated",  # Lightning's own use of torch
            r"Found \d+ module\(s\) in eval mode",  # frozen batch norm
            "Grad strides do not match bucket view strides",  # a convolution with channels last
            "The `srun` command is available",
            r"It is recommended to use `self.log\('(train|val)/(loss|acc)'",  # these are reduced over ranks already
        ):
            warnings.filterwarnings("ignore", message)
        try:
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)
