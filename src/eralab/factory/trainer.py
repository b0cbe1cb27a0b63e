"""From the configuration to Lightning's Trainer, and to the DataModule that it drives."""

import os
from typing import Any

import torch
from lightning import Callback, LightningDataModule, Trainer
from lightning.fabric.plugins.environments.cluster_environment import ClusterEnvironment
from lightning.fabric.plugins.environments.lightning import LightningEnvironment
from lightning.fabric.plugins.environments.torchelastic import TorchElasticEnvironment
from lightning.pytorch import profilers
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins import CheckpointIO
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy, Strategy

from eralab.arguments import call
from eralab.config.instantiate import locate, nested
from eralab.data.datamodule import DataModule
from eralab.data.loader import Data, Spec
from eralab.distributed.batch_norm import SyncBatchNorm
from eralab.distributed.strategy import ExactDDP
from eralab.errors import UsageError
from eralab.factory.data import load_data
from eralab.runs.active import ActiveRun
from eralab.runs.checkpoint_io import AtomicIO
from eralab.runs.checkpoints import read_checkpoint
from eralab.runs.length import max_epochs

PROFILERS = {
    "simple": profilers.SimpleProfiler,
    "advanced": profilers.AdvancedProfiler,
    "pytorch": profilers.PyTorchProfiler,
}
STRATEGIES = ("auto", "ddp", "ddp_find_unused_parameters_true", "ddp_find_unused_parameters_false")


def build_trainer(run: ActiveRun, callbacks: list[Callback], loggers: list[Logger]) -> Trainer:
    ranks = run.ranks
    keys = run.config.trainer.model_dump(exclude={"accelerator", "devices", "num_nodes", "max_epochs"})
    kind = locate(keys.pop("_target_", "lightning.Trainer"), "trainer")
    options = {key: nested(value, f"trainer.{key}", {"_convert_": "all"}) for key, value in keys.items()}
    if "callbacks" in options or "logger" in options:
        raise UsageError("The Trainer's callbacks and logger come from the top-level keys of those names.")
    if options.get("enable_checkpointing") is False:
        raise UsageError("trainer.enable_checkpointing=false cannot be used: the best epoch is kept in a checkpoint.")
    profiler = options.pop("profiler")
    if isinstance(profiler, str):
        profiler = PROFILERS[profiler](run.path, "profile") if ranks.first else None
    if not torch.cuda.device_count():
        # Lightning sets this, and every optimizer step then spends half a millisecond looking for NVIDIA's library.
        os.environ.pop("PYTORCH_NVML_BASED_CUDA_CHECK", None)

    if ranks.device.type == "cuda" and run.config.data.target.startswith("eralab.") and run.config.module:
        options.setdefault("benchmark", not options["deterministic"])  # the shapes are few, so cuDNN's search pays
    ours = {
        "accelerator": ranks.device.type,
        "devices": sorted(set(ranks.indices)) if ranks.device.type == "cuda" else len(ranks.indices),
        "num_nodes": ranks.count // len(ranks.indices),
        "strategy": _strategy(run, options.pop("strategy", "auto"), options.pop("find_unused_parameters")),
        "plugins": _plugins(run, options.pop("plugins", None), options.pop("sync_batchnorm", None)),
        "max_epochs": max_epochs(run.config),
        "callbacks": callbacks,
        "logger": loggers,
        "profiler": profiler,
        "default_root_dir": run.path,
        "enable_progress_bar": any(isinstance(callback, ProgressBar) for callback in callbacks),
        "enable_model_summary": False,
    }
    trainer: Trainer = call(kind, "trainer", options, ours)
    return trainer


def _strategy(run: ActiveRun, chosen: Any, find_unused: bool) -> Strategy:
    is_ddp = isinstance(chosen, DDPStrategy) and chosen._start_method == "popen"
    if not (is_ddp or chosen in STRATEGIES):
        raise UsageError(
            f"trainer.strategy={chosen if isinstance(chosen, str) else type(chosen).__name__} cannot be used: eralab "
            f"starts the ranks itself, and saves whole checkpoints.\n"
            f"Choose from: {', '.join(STRATEGIES)}, or a DDPStrategy."
        )
    if run.ranks.count == 1:
        return SingleDeviceStrategy(run.ranks.device)
    if is_ddp:
        # The user's strategy object, with ExactDDP's two methods mixed in.
        chosen.__class__ = type(type(chosen).__name__, (ExactDDP, type(chosen)), {})
        strategy: ExactDDP = chosen
    else:
        # For a Classifier, one broadcast of the buffers before each validation is enough. DDP's comes on every step.
        strategy = ExactDDP(broadcast_buffers=False) if run.config.module else ExactDDP()
    if find_unused or run.config.freeze.layers or chosen == "ddp_find_unused_parameters_true":
        strategy._ddp_kwargs["find_unused_parameters"] = True
    if run.ranks.device.type == "cuda":  # Lightning would not take a list in which each rank's is GPU 0
        strategy.parallel_devices = [torch.device("cuda", index) for index in run.ranks.indices]
    strategy.seed = run.config.seed or 0
    return strategy


def _plugins(run: ActiveRun, own: Any, sync_batchnorm: bool | None) -> list[Any]:
    plugins = own if isinstance(own, list) else [own] if own else []
    for plugin in plugins:
        if isinstance(plugin, CheckpointIO | ClusterEnvironment):
            raise UsageError(
                f"trainer.plugins cannot have a {type(plugin).__name__}: resuming depends on eralab's own."
            )
    # Naming the environment keeps Lightning from requeueing under SLURM with a checkpoint of its own.
    plugins += [AtomicIO(), TorchElasticEnvironment() if run.ranks.count > 1 else LightningEnvironment()]
    on_gpus = run.ranks.device.type == "cuda"
    if sync_batchnorm is None:
        sync_batchnorm = on_gpus and run.config.module is not None
    if sync_batchnorm and run.ranks.count > 1:
        if not on_gpus:
            raise UsageError("trainer.sync_batchnorm needs CUDA GPUs.")
        plugins.append(SyncBatchNorm())
    return plugins


def build_datamodule(run: ActiveRun, trainer: Trainer) -> LightningDataModule | None:
    """None under data=none, so that Lightning asks the module for its loaders."""
    config = run.config
    run.data = data = load_data(config, trainer, bool(run.job.sweep), run.job.trust.downloads, _recorded_spec(run))
    if not isinstance(data, Data):
        return data.datamodule if data.has("train") else None
    for name, limit in (("train", config.trainer.limit_train_batches), ("val", config.trainer.limit_val_batches)):
        if limit and limit < 1 and limit * (batches := len(data.batches(name))) < 1:
            raise UsageError(f"trainer.limit_{name}_batches={limit} leaves none of the {batches} batches.")
    return DataModule(data, divide_scoring=bool(config.module and config.module.target.startswith("eralab.")))


def _recorded_spec(run: ActiveRun) -> Spec | None:
    if not run.folder.last.exists():
        return None
    return Spec(**read_checkpoint(run.folder.last, weights=False)["eralab"]["data"])
