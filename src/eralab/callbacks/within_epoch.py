"""Writes last.ckpt within an epoch, every few minutes and on a signal, and goes on from that step."""

import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from lightning import Callback, LightningModule, Trainer
from lightning.fabric.utilities.apply_func import move_data_to_device
from lightning.pytorch.callbacks import StochasticWeightAveraging
from lightning.pytorch.utilities.model_helpers import is_overridden
from torchmetrics import Metric

from eralab.callbacks.history import all_finite, find, history_of
from eralab.callbacks.seeding import random_state, set_random_state
from eralab.callbacks.signals import StopOnSignal
from eralab.data.loader import Loader
from eralab.errors import UsageError
from eralab.runs.active import ActiveRun
from eralab.runs.checkpoint_io import AtomicIO
from eralab.runs.checkpoints import WITHIN_EPOCH
from eralab.signals import Stopped, preempted

DUE = 1  # what a rank reports when it is time to save; every signal that stops a run has a higher number


class SaveWithinEpoch(Callback):
    """Lightning would resume such a checkpoint without `on_train_epoch_start`, and lose what the epoch has gathered.

    So here the epoch begins as usual, and then jumps to the saved step. A callback lists the attributes that it
    gathers over an epoch in `epoch_attributes`.
    """

    def __init__(self, run: ActiveRun) -> None:
        self.run, self.minutes = run, run.config.checkpoint_minutes
        self.progress: dict[str, Any] | None = None  # the epoch loop's, until the jump
        self.logged: dict[str, Any] = {}  # what self.log had gathered for the epoch, until each name is logged again
        self.obstacle: str | None = None

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        if WITHIN_EPOCH in checkpoint:
            self.progress = checkpoint["loops"]["fit_loop"]
            for counts in self.progress["epoch_progress"].values():
                counts["ready"] = counts["started"] = counts["processed"]

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.obstacle = _obstacle(trainer, pl_module) if self.minutes else None
        if self.obstacle and self.run.job.typed("checkpoint_minutes"):
            raise UsageError(f"checkpoint_minutes cannot be used, since {self.obstacle}.")
        self.saves = bool(self.minutes) and not self.obstacle
        if stopper := find(trainer, StopOnSignal):
            stopper.watches_training = not self.saves
        loop = trainer.fit_loop.epoch_loop  # Lightning has no hook between one batch and the next
        loop.advance = partial(self._advance, trainer, loop.advance)  # type: ignore[method-assign]

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.saved, self.logged = time.monotonic(), {}

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        for value, samples, name in self.logged.values():  # which were logged only before the run was stopped
            trainer.callback_metrics[name] = value / (samples or 1)

    def _advance(self, trainer: Trainer, advance: Callable[[Any], None], fetcher: Any) -> None:
        done = trainer.fit_loop.epoch_loop.batch_progress.current.completed
        due = preempted.is_set() or time.monotonic() - self.saved > 60 * (self.minutes or math.inf)
        if self.progress:
            self._jump(trainer, fetcher)
        elif self.saves and done % trainer.accumulate_grad_batches == 0:
            number = self.run.ranks.largest(self.run.signals.received or DUE * due)
            if number and done:
                preempted.clear()
                self._save(trainer)
            if number > DUE:
                raise Stopped(number)
        elif due and self.obstacle:
            self.run.log.say(f"This run is saved only between epochs, since {self.obstacle}.", "yellow")
            self.obstacle = None
        advance(fetcher)
        if self.logged:
            self._add_logged(trainer)

    def _save(self, trainer: Trainer) -> None:
        ranks, writer = self.run.ranks, AtomicIO()  # a new one checks that what it writes can be loaded
        if not ranks.largest(not all_finite(trainer.lightning_module)):
            checkpoint = trainer._checkpoint_connector.dump_checkpoint(weights_only=False)
            checkpoint[WITHIN_EPOCH] = ranks.gather(move_data_to_device(self._state(trainer), "cpu"))
            try:
                ranks.from_first(lambda: writer.save_checkpoint(checkpoint, self.run.folder.last))
            except UsageError as error:
                self.run.log.say(f"This run cannot be saved within an epoch. {error}", "yellow")
        self.saved = time.monotonic()

    def _state(self, trainer: Trainer) -> dict[str, Any]:
        logged = {
            key: (result.value, getattr(result, "cumulated_batch_size", 0), result.meta.forked_name(on_step=False))
            for key, result in trainer.fit_loop.epoch_loop._results.items()
            if result.is_tensor and result.meta.on_epoch and not result.has_reset and "epoch" not in result.meta.fx
        }
        return {
            "random": random_state(trainer.strategy.root_device),
            "loader": trainer.train_dataloader.state_dict(),  # type: ignore[union-attr]
            "seconds": time.perf_counter() - history_of(trainer).started,
            "logged": logged | self.logged,
            "gathered": {
                owner: {name: getattr(part, name) for name in names}
                for owner, (part, names) in _gatherers(trainer).items()
            },
        }

    def _jump(self, trainer: Trainer, fetcher: Any) -> None:
        connector, loop, ranks = trainer._checkpoint_connector, trainer.fit_loop.epoch_loop, self.run.ranks
        connector._restore_modules_and_callbacks(self.run.folder.last)  # again: the epoch's hooks may have changed them
        connector.restore_optimizers_and_schedulers()
        states = connector._loaded_checkpoint[WITHIN_EPOCH]
        connector.resume_end()
        assert self.progress is not None
        loop._load_from_state_dict(self.progress, "epoch_loop.")
        loop.automatic_optimization._load_from_state_dict(self.progress, "epoch_loop.automatic_optimization.")
        self.progress = None

        state, loader = states[ranks.rank % len(states)], trainer.train_dataloader
        if len(states) != ranks.count and not isinstance(loader, Loader):
            raise UsageError(f"This run stopped within an epoch, so its loader needs {len(states)} ranks to go on.")
        loader.load_state_dict(state["loader"])  # type: ignore[union-attr]
        iter(fetcher)
        fetcher.fetched = loop.batch_progress.current.completed
        set_random_state(state["random"], ranks.device)
        history_of(trainer).started -= state["seconds"]
        self.logged, gathered = move_data_to_device((state["logged"], state["gathered"]), ranks.device)
        for owner, (part, names) in _gatherers(trainer).items():
            for name in names if owner in gathered else ():
                setattr(part, name, gathered[owner][name])
        self.run.log.say(f"Continuing in epoch {trainer.current_epoch}, after {fetcher.fetched} batches.", "cyan")

    def _add_logged(self, trainer: Trainer) -> None:
        results = trainer.fit_loop.epoch_loop._results
        for key in self.logged.keys() & results.keys():
            result, (value, samples, _) = results[key], self.logged.pop(key)
            is_extreme = result.meta.is_max_reduction or result.meta.is_min_reduction
            result.value = result.meta.reduce_fx(value, result.value) if is_extreme else value + result.value
            if result.meta.is_mean_reduction:
                result.cumulated_batch_size += samples


def _gatherers(trainer: Trainer) -> dict[str, tuple[Any, list[str]]]:
    """All that gathers over an epoch, by name, and in which attributes."""
    module: Any = trainer.lightning_module
    parts = {**dict(module.named_modules()), "train/": module.classifier_metrics.training}
    found: dict[str, tuple[Any, list[str]]] = {
        name: (part, [*part.metric_state, "_update_count"]) for name, part in parts.items() if isinstance(part, Metric)
    }
    for callback in trainer.callbacks:  # type: ignore[attr-defined]
        if names := getattr(callback, "epoch_attributes", None):
            found[callback.state_key] = callback, names
    return found


def _obstacle(trainer: Trainer, module: LightningModule) -> str | None:
    """Why resuming within an epoch would not repeat the run."""
    if not hasattr(module, "classifier_metrics") or not module.automatic_optimization:
        return "only a Classifier with automatic optimization can resume within an epoch"
    if not hasattr(trainer.train_dataloader, "load_state_dict") or math.isinf(trainer.num_training_batches):
        return "its training loader has no state_dict, or no length"
    if find(trainer, StochasticWeightAveraging):
        return "SWA cannot resume within an epoch"
    for part in (module, *trainer.callbacks):  # type: ignore[attr-defined]
        base, keeper = (
            (Callback, "state_dict") if isinstance(part, Callback) else (LightningModule, "on_save_checkpoint")
        )
        hooks = [getattr(part, name) for name in ("on_train_epoch_start", "on_train_epoch_end")]
        own = [hook.__name__ for hook in hooks if not hook.__module__.startswith(("eralab.", "lightning."))]
        if own and not (is_overridden(keeper, part, base) or hasattr(part, "epoch_attributes")):
            return f"{type(part).__name__} has {own[0]} but no {keeper}, so it may gather what is not saved"
    return None
