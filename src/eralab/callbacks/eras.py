"""Carries out what the Course decides: rates, era changes, early stopping and recovery from divergence."""

import math
import time
from copy import deepcopy
from dataclasses import asdict
from pathlib import Path
from typing import Any, cast

import torch
from lightning import Callback, LightningModule, Trainer

from eralab.classifier import Classifier
from eralab.config.schema import Ramp
from eralab.optim.course import Course, Position, Score
from eralab.runs.checkpoints import read_checkpoint
from eralab.runs.folder import Row


class Eras(Callback):
    """The only writer of the rate and the momentum. It keeps one row of `history` for each epoch."""

    def __init__(self, course: Course, best: Path, ramp: Ramp | None) -> None:
        self.course, self.best, self.ramp = course, best, ramp
        self.history: list[Row] = []

    def state_dict(self) -> dict[str, Any]:
        return {"position": asdict(self.course.at), "history": self.history}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.course.at, self.history = Position(**state_dict["position"]), state_dict["history"]

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        # Lightning restores a checkpoint's weights after this hook, and its optimizer after the next.
        self.initial: dict[str, Any] = {"state_dict": deepcopy(pl_module.state_dict())}

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.initial["optimizer_states"] = [deepcopy(optimizer.state_dict()) for optimizer in trainer.optimizers]
        self.rates = [group["lr"] for group in _groups(trainer)]

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.started = time.perf_counter()
        module = cast(Classifier, pl_module)
        module.train_tally.reset()
        module.val_tally.reset()  # which also forgets the sanity check
        if self.course.begins_era:
            self._roll_back(trainer)
        trainer.check_val_every_n_epoch = 1 if self.course.validates else trainer.current_epoch + 2
        self._set_rate(trainer, 0)
        if self.ramp:
            for group in _groups(trainer):
                group["momentum"] = self.ramp.at(self.course.at.epoch)
        first = _groups(trainer)[0]
        momentum = first["betas"][0] if "betas" in first else first.get("momentum")
        self.row: Row = {
            "epoch": self.course.at.epoch,
            "era": self.course.at.era,
            "lr": first["lr"],
            "momentum": momentum,
        }

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        self._set_rate(trainer, batch_idx // trainer.accumulate_grad_batches)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        cast(Classifier, pl_module).tally_training(outputs, batch[1])

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        module = cast(Classifier, pl_module)
        train = module.train_tally.compute()
        val = module.val_tally.compute() if module.val_tally.update_called else {"loss": None, "acc": None}
        scores = {
            f"{split}/{key}": value for split, one in (("train", train), ("val", val)) for key, value in one.items()
        }
        module.log_dict({key: value for key, value in scores.items() if value is not None})  # for other callbacks
        self.history.append(self.row | scores)

        finite = math.isfinite(train["loss"] + (val["loss"] or 0)) and _all_finite(module)
        finite = trainer.strategy.reduce_boolean_decision(finite, all=True)
        self.course.advance(None if val["loss"] is None else Score(**val), finite)
        if not finite:
            self._roll_back(trainer)  # now, so that no checkpoint ever holds a weight that is not finite
        self.history[-1]["seconds"] = time.perf_counter() - self.started
        trainer.should_stop |= self.course.done

    def _set_rate(self, trainer: Trainer, step: int) -> None:
        scale = self.course.scale(step, math.ceil(trainer.num_training_batches / trainer.accumulate_grad_batches))
        for group, rate in zip(_groups(trainer), self.rates, strict=True):
            group["lr"] = rate * scale

    def _roll_back(self, trainer: Trainer) -> None:
        """Loading an optimizer also loads its old rate and momentum, but every epoch's start sets those anew."""
        if self.course.at.best_epoch is None:
            state = deepcopy(self.initial)
        else:
            state = trainer.strategy.broadcast(read_checkpoint(self.best) if trainer.is_global_zero else {})
        trainer.lightning_module.load_state_dict(state["state_dict"])
        for optimizer, moments in zip(trainer.optimizers, state["optimizer_states"], strict=True):
            optimizer.load_state_dict(moments)


def _groups(trainer: Trainer) -> list[dict[str, Any]]:
    return [group for optimizer in trainer.optimizers for group in optimizer.param_groups]


def _all_finite(module: torch.nn.Module) -> bool:
    # A sum is far quicker than a test of each weight. Weights that overflow it have diverged too.
    tensors = [*module.parameters(), *(b for name, b in module.named_buffers() if "running_" in name)]
    return bool(torch.stack([tensor.detach().sum() for tensor in tensors]).isfinite().all())
