"""From `callbacks` and `logger` to lists for the Trainer."""

from typing import Any

from lightning import Callback
from lightning.pytorch.callbacks import ModelCheckpoint, StochasticWeightAveraging
from lightning.pytorch.loggers import Logger

from eralab.callbacks.checkpoint import Checkpoint
from eralab.callbacks.early_stopping import EarlyStopping
from eralab.callbacks.eras import Eras
from eralab.callbacks.history import History
from eralab.callbacks.predictions import Predictions
from eralab.callbacks.seeding import Seeding
from eralab.callbacks.signals import StopOnSignal
from eralab.callbacks.tracking import Tracking
from eralab.callbacks.validation import ValidateAtEnd
from eralab.callbacks.within_epoch import SaveWithinEpoch
from eralab.config.instantiate import as_target, instantiate, locate
from eralab.config.schema import Ramp
from eralab.errors import UsageError
from eralab.loggers.local import StepsLogger
from eralab.runs.active import ActiveRun
from eralab.runs.length import build_schedule

REQUIRED = (Seeding, StopOnSignal, ValidateAtEnd, History, Eras, Checkpoint, SaveWithinEpoch, Tracking)
ORDER = (
    Seeding,
    StopOnSignal,
    ModelCheckpoint,
    History,
    ValidateAtEnd,
    Eras,
    EarlyStopping,
    Predictions,
    Checkpoint,
    Tracking,
)
STEP_HOOKS = (
    "on_train_batch_start",
    "on_before_zero_grad",
    "on_before_backward",
    "on_after_backward",
    "on_before_optimizer_step",
    "on_train_batch_end",
    "on_validation_batch_start",
    "on_validation_batch_end",
)


def build_callbacks(run: ActiveRun) -> list[Callback]:
    config = run.config
    momentum = config.optimizer.momentum if config.optimizer else None
    offered = {
        "run": run,
        "seed": config.seed,
        "monitor": config.monitor,
        "mode": config.mode,
        "schedule": build_schedule(config),
        "momentum": momentum.at if isinstance(momentum, Ramp) else None,
    }
    callbacks = _build_each(config.callbacks, "callbacks.", Callback, offered)
    callbacks.sort(key=_turn)
    for kind in REQUIRED:
        if not any(isinstance(callback, kind) for callback in callbacks):
            raise UsageError(f"A run needs the callback {kind.__name__}. callbacks=none turns off all that can be.")
    if config.report is True and not config.callbacks.get("report"):
        raise UsageError("report=true needs callbacks.report, which conf/callbacks/_reports.yaml sets.")
    if config.monitor and any(isinstance(callback, StochasticWeightAveraging) for callback in callbacks):
        raise UsageError(
            "SWA's average comes last, and would lose to a better epoch. Set monitor=null to make it the result."
        )
    if not config.monitor and isinstance((config.callbacks.get("early_stopping") or {}).get("patience"), int):
        raise UsageError("Patience needs a monitor. Set one, or set callbacks.early_stopping.patience=null.")
    return [*callbacks, *(make() for make in run.job.callbacks)]


def _turn(callback: Callback) -> int:
    """Each of eralab's builds on those before it. A ModelCheckpoint leads, to be `trainer.checkpoint_callback`."""
    return next((turn for turn, kind in enumerate(ORDER) if isinstance(callback, kind)), len(ORDER))


def skip_idle_hooks(callbacks: list[Callback]) -> None:
    """Lightning times each hook of each callback at every step, also an empty one, but passes over None."""
    for callback in callbacks:
        for hook in STEP_HOOKS if type(callback).__module__.startswith("eralab.") else ():
            if getattr(type(callback), hook) is getattr(Callback, hook):
                setattr(callback, hook, None)


def build_loggers(run: ActiveRun) -> list[Logger]:
    section = run.config.logger or {}
    several = "_target_" not in section
    loggers = _build_each(
        section if several else {"": section}, "logger." if several else "logger", Logger, {"run": run}
    )
    classes = [
        locate(entry["_target_"], "callbacks")
        for entry in run.config.callbacks.values()
        if entry and "_target_" in entry
    ]
    saves = any(isinstance(kind, type) and issubclass(kind, ModelCheckpoint) for kind in classes)
    if not saves and any(getattr(logger, "_log_model", False) for logger in loggers):
        raise UsageError(
            "log_model uploads what a ModelCheckpoint saves. Add one, or use eralab's logger.upload_checkpoint."
        )
    return [*loggers, StepsLogger(run)]


def _build_each(sections: dict[str, Any], prefix: str, kind: type, offered: dict[str, Any]) -> list[Any]:
    """An entry that is null, or holds nothing but nulls, is off."""
    built = []
    for name, section in sections.items():
        if section is None or (isinstance(section, dict) and not any(value is not None for value in section.values())):
            continue
        where = prefix + name
        target = as_target(section if isinstance(section, dict) else {}, where)
        # Other people's classes keep their own defaults, as Lightning's EarlyStopping does for `mode`.
        bases = getattr(locate(target.target, where), "__mro__", [])
        ours = any(base.__module__.startswith("eralab.") for base in bases)
        built.append(instantiate(target, where, **offered) if ours else instantiate(target, where))
        if not isinstance(built[-1], kind):
            raise UsageError(
                f"{where}._target_={target.target} must give a {kind.__name__} of the `lightning` package."
            )
    return built
