"""From the configuration to the LightningModule: the researcher's own, or a Classifier around a network."""

import time
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from lightning import LightningDataModule, LightningModule, Trainer
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import ReduceLROnPlateau

from eralab.arguments import parameters
from eralab.callbacks.freezing import Freezing
from eralab.callbacks.regularization import Regularization
from eralab.callbacks.seeding import seed_from
from eralab.classifier import Classifier
from eralab.config.instantiate import as_partial, instantiate, locate
from eralab.config.schema import Config, Ramp, Target
from eralab.console import printable
from eralab.data.augment import resized
from eralab.data.loader import Spec
from eralab.errors import UsageError
from eralab.factory.callbacks import skip_idle_hooks
from eralab.factory.metrics import build_metrics, names_metrics
from eralab.factory.network import build_network, load_first_weights, sizes
from eralab.metrics import built_in
from eralab.metrics.measures import UNBALANCED
from eralab.models.block import output_shape
from eralab.models.description import count_parameters, describe
from eralab.models.geometry import show
from eralab.models.timm import Timm
from eralab.optim import Plateau, Schedule
from eralab.optim.groups import parameter_groups
from eralab.optim.objective import balanced_weights
from eralab.runs.active import ActiveRun
from eralab.runs.length import build_schedule, max_epochs


def build_module(run: ActiveRun, trainer: Trainer, datamodule: LightningDataModule | None) -> LightningModule:
    config, spec = run.config, run.data.spec
    assert config.seed is not None
    run.started = time.perf_counter()
    seed_from(config.seed)
    # Once there is a best epoch, no rollback goes to the initial weights, so they need not be fetched again.
    fresh = run.ranks.from_first(lambda: run.folder.summary().get("best_epoch") is None)
    pretrained = fresh and not config.init_from and bool(config.model.arguments.get("pretrained"))
    if pretrained and not run.job.trust.downloads:
        raise UsageError("This run has no best epoch yet, so it would download its first weights. Add --trust.")

    model = build_network(config.model, spec, pretrained) if config.module else build_own_module(config, spec)
    if fresh and config.init_from:
        run.notes.append(load_first_weights(model, Path(config.init_from), spec))
    run.description = {"parameters": count_parameters(model)}
    if config.module and spec.shape:
        with suppress(AttributeError):  # it gives more than one tensor
            run.description = describe(model, spec.shape)

    _check_sizes(run, model)
    module = _wrap(run, trainer, model) if config.module else model
    assert isinstance(module, LightningModule)
    _check_loaders(run, trainer, module, datamodule)
    skip_idle_hooks(trainer.callbacks)  # type: ignore[attr-defined]
    return module


def build_own_module(config: Config, spec: Spec) -> LightningModule:
    """It is given the data's sizes only where it has no value of its own."""
    named = parameters(locate(config.model.target, "model"))[0]
    required = {name for name, parameter in named.items() if parameter.default is parameter.empty}
    offered = {name: value for name, value in sizes(spec).items() if name in required}
    if config.optimizer:
        offered["optimizer"] = partial(_make_optimizer, config, None)
    if config.schedule:
        if config.schedule.arguments.get("interval", "epoch") != "epoch":
            raise UsageError("A LightningModule sets its scheduler's interval itself. Remove schedule.interval.")
        offered["scheduler"] = as_partial(_without_interval(config.schedule), "schedule")
    module: LightningModule = instantiate(config.model, "model", **offered)
    return module


def build_classifier(config: Config, network: nn.Module, spec: Spec) -> Classifier:
    assert config.module is not None
    make_optimizer = partial(_make_optimizer, config, network)
    resolved: dict[str, Any] = {}
    if config.module.arguments.get("class_weights") == "balanced":
        resolved["class_weights"] = balanced_weights(spec.counts or [])
    section = Target(**config.module.model_dump(exclude={"metrics"})) if names_metrics(config) else config.module
    module = instantiate(
        section, "module", resolved, network=network, num_classes=len(spec.classes), make_optimizer=make_optimizer
    )
    if not isinstance(module, Classifier):
        raise UsageError(
            f"module._target_={config.module.target} must be a subclass of eralab.classifier.Classifier.\n"
            "Any other LightningModule goes in model._target_."
        )
    module.spec = spec
    module.tta = config.tta.shift, config.tta.flip
    module.classifier_metrics.classes = spec.classes
    module.classifier_metrics.ask_for(build_metrics(config, len(spec.classes)), built_in(config.monitor))
    if build_schedule(config) is None:
        module.make_scheduler = partial(_make_scheduler, config)
    return module


def _wrap(run: ActiveRun, trainer: Trainer, network: nn.Module) -> Classifier:
    config, schedule = run.config, build_schedule(run.config)
    if config.tta.used and len(run.data.spec.shape) != 3:
        raise UsageError("Test-time augmentation needs images.")
    if config.module and config.module.arguments.get("class_weights") == "balanced" and not run.data.spec.counts:
        run.data.count_classes()
    module = build_classifier(config, network, run.data.spec)
    _warn_of_a_common_positive_class(run)
    callbacks = [module.classifier_metrics, Regularization()]
    if config.freeze.layers:
        callbacks.append(Freezing(config.freeze, network, len(schedule.eras) if schedule else 1))
        _warn_of_a_thaw_that_is_cut_off(run, schedule)
    trainer.callbacks[:0] = callbacks  # type: ignore[attr-defined]

    name, own = type(module).__name__, is_overridden("configure_optimizers", module, Classifier)
    calls = {"make_optimizer", "configure_optimizers"} & {*module.configure_optimizers.__code__.co_names}
    if not own:
        module.configure_optimizers()  # to find a mistake before the run has a folder
    elif not calls and (run.job.typed("optimizer") or config.param_groups.used):
        raise UsageError(f"{name} makes its own optimizer, so yours would be ignored. It can call self.make_optimizer.")
    if schedule is None and not (module.automatic_optimization and (not own or "configure_optimizers" in calls)):
        raise UsageError(f"{name} optimizes in its own way, so it must make and step a torch scheduler itself.")
    if isinstance(schedule, Plateau) and config.monitor is None:
        raise UsageError("schedule=plateau needs a monitor.")
    return module


def _check_sizes(run: ActiveRun, model: nn.Module) -> None:
    augment, shape = getattr(run.data, "augment", None), run.data.spec.shape
    if not (augment and augment.sizes):
        return
    schedule = build_schedule(run.config)
    if (schedule and not schedule.fitted) or max_epochs(run.config) == -1:
        how = "schedule=cosine or linear" if schedule and not schedule.fitted else "trainer.max_epochs=N"
        raise UsageError(f"data.augment.sizes needs a fixed number of epochs, as under {how}.")
    if isinstance(model, Timm):
        raise UsageError("This model would enlarge the images of data.augment.sizes again. Set model.size instead.")
    for size in augment.sizes:
        if size >= min(shape[1:]):
            raise UsageError(f"data.augment.sizes has {size}, but must stay below the images' {min(shape[1:])} pixels.")
        if not run.config.module:  # only its own steps know what to do with an image
            continue
        smaller = (shape[0], *resized(shape[1:], size))
        try:
            output_shape(model, smaller)
        except RuntimeError:
            raise UsageError(
                f"data.augment.sizes would give the model {show(smaller)} images, which it cannot take. "
                "It needs global pooling before its dense layers, and room for all its windows."
            ) from None


def _warn_of_a_common_positive_class(run: ActiveRun) -> None:
    names, counts = run.data.spec.classes, run.data.spec.counts or []
    if run.config.monitor in ("val/f1", "val/ap") and len(counts) == 2 and counts[1] > UNBALANCED * counts[0]:
        run.log.say(
            printable(
                f"{run.config.monitor} is that of the second class, {names[1]}, which is the common one. "
                f"For that of {names[0]}, list it second in data.classes."
            ),
            "yellow",
        )


def _warn_of_a_thaw_that_is_cut_off(run: ActiveRun, schedule: Schedule | None) -> None:
    """Not a refusal, since `trainer.max_epochs=1` is how people try a recipe out."""
    until, epochs = run.config.freeze.until_era, max_epochs(run.config)
    if until and schedule and schedule.fitted and 0 < epochs <= sum(schedule.eras[:until]):
        run.log.say(
            f"trainer.max_epochs={epochs} ends the run before freeze.layers thaw. "
            f"To shorten each era, change schedule.epochs={list(schedule.eras)} instead.",
            "yellow",
        )


def _make_optimizer(config: Config, network: nn.Module | None, params: Iterable[Any], **changes: Any) -> Optimizer:
    section = config.optimizer
    assert section is not None
    momentum = section.momentum.start if isinstance(section.momentum, Ramp) else section.momentum
    arguments = {key: value for key, value in {"lr": section.lr, "momentum": momentum}.items() if value is not None}
    if not (trainable := [one for one in params if getattr(one, "requires_grad", True)]):
        raise UsageError("Every layer is frozen, so there is nothing to train.")
    if (asked := config.param_groups).used and network is not None:
        if (lr := changes.get("lr", section.lr)) is None:
            raise UsageError("param_groups needs optimizer.lr.")
        if asked.decay_weights_only and not (section.arguments | changes).get("weight_decay"):
            raise UsageError(
                "param_groups.decay_weights_only would do nothing without optimizer.weight_decay.\n"
                "Set that, or add param_groups.decay_weights_only=false."
            )
        if isinstance(trainable[0], dict):
            raise UsageError("This module makes its own parameter groups, so param_groups would be ignored.")
        options = asked.layer_decay, bool(asked.decay_weights_only)
        trainable = parameter_groups(network, trainable, lr, asked.factors or {}, *options)
    offered = {"params": trainable} if network is None else {"params": trainable, "network": network}
    optimizer: Optimizer = instantiate(section, "optimizer", arguments | changes, **offered)
    return optimizer


def _make_scheduler(config: Config, optimizer: Optimizer) -> dict[str, Any]:
    assert config.schedule is not None
    if (interval := config.schedule.arguments.get("interval", "epoch")) not in ("epoch", "step"):
        raise UsageError(f"schedule.interval={interval!r} is not valid. Expected: 'epoch' or 'step'.")
    section = _without_interval(config.schedule)
    if locate(section.target, "schedule") is not ReduceLROnPlateau:
        rates = _rates_by_group(config, optimizer)
        return {"scheduler": instantiate(section, "schedule", rates, optimizer=optimizer), "interval": interval}
    scheduler = instantiate(section, "schedule", optimizer=optimizer, mode=config.mode)
    if config.monitor is None or scheduler.mode != config.mode:
        raise UsageError(
            f"ReduceLROnPlateau follows monitor={config.monitor}, which schedule.mode={scheduler.mode} does not suit."
        )
    every = config.trainer.check_val_every_n_epoch or 1
    return {"scheduler": scheduler, "interval": interval, "monitor": config.monitor, "frequency": every}


def _rates_by_group(config: Config, optimizer: Optimizer) -> dict[str, list[float]]:
    """OneCycleLR and CyclicLR would put their one rate in place of every group's."""
    if not (config.param_groups.used and config.schedule and config.optimizer and config.optimizer.lr):
        return {}
    factors = [group["lr"] / config.optimizer.lr for group in optimizer.param_groups]
    rates = {key: config.schedule.arguments.get(key) for key in ("max_lr", "base_lr")}
    return {key: [rate * factor for factor in factors] for key, rate in rates.items() if isinstance(rate, int | float)}


def _without_interval(section: Target) -> Target:
    return Target(**section.model_dump(exclude={"interval"}))


def _check_loaders(
    run: ActiveRun, trainer: Trainer, module: LightningModule, datamodule: LightningDataModule | None
) -> None:
    def has(stage: str, loader: str) -> bool:
        return is_overridden(f"{stage}_step", module) and is_overridden(f"{loader}_dataloader", datamodule or module)

    config, name = run.config, type(module).__name__
    default_data = config.data.target == "eralab.data.mnist" and not (run.job.typed("data") or run.job.resuming)
    if default_data and is_overridden("train_dataloader", module):
        raise UsageError(f"{name} has its own train_dataloader, which the default data would replace. Add data=none.")
    validates = (
        has("validation", "val") and (datamodule is None or run.data.has("val")) and trainer.limit_val_batches != 0
    )
    if not validates and config.monitor and config.monitor.startswith("val"):
        raise UsageError(
            f"monitor={config.monitor}, but nothing is validated. Set monitor=null to keep the last weights."
        )
    if not validates:
        trainer.limit_val_batches = 0
    if not (has("test", "test") and (datamodule is None or run.data.has("test"))):
        if config.test is True:
            raise UsageError("test=true needs a test_step and test data.")
        run.tests = False
