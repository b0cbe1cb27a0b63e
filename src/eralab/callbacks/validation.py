"""Makes sure that the weights which an epoch leaves behind are the ones that were scored."""

import math
from typing import Any

from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import StochasticWeightAveraging

from eralab.callbacks.eras import Eras
from eralab.callbacks.history import LateCallback, find, history_of
from eralab.errors import UsageError


class ValidateAtEnd(LateCallback):
    """Adds a validation after the last step of training, of an era, and of an epoch that was validated midway."""

    usual: tuple[Any, Any] | None = None

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if trainer.global_step == trainer.max_steps or (trainer.should_stop and trainer.fit_loop._can_stop_early):
            self._validate_now(trainer, pl_module)
        elif trainer.is_last_batch or batch_idx + 1 == trainer.num_training_batches:
            eras = find(trainer, Eras)
            if (
                trainer.current_epoch + 1 == trainer.max_epochs
                or (eras and eras.ends_era)
                or history_of(trainer).validated
            ):
                self._validate_now(trainer, pl_module)

    def _validate_now(self, trainer: Trainer, pl_module: LightningModule) -> None:
        swa = find(trainer, StochasticWeightAveraging)
        if swa and history_of(trainer).monitor:  # from a module's configure_callbacks
            raise UsageError("SWA's average comes last. Set monitor=null to make it the result.")
        if swa and trainer.current_epoch == swa.swa_end and not swa._model_contains_batch_norm:
            # SWA would do this after the last checkpoint. With batch norm it adds an epoch, and does so there.
            assert swa._average_model is not None
            swa.transfer_weights(swa._average_model, pl_module)
        if trainer.enable_validation:
            self.usual = trainer.check_val_every_n_epoch, trainer.val_check_batch
            trainer.check_val_every_n_epoch, trainer.val_check_batch = 1, 1
            trainer._last_val_time = -math.inf  # type: ignore[attr-defined]

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.usual:
            trainer.check_val_every_n_epoch, trainer.val_check_batch = self.usual
            self.usual = None
