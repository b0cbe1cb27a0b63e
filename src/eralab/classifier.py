"""The LightningModule that wraps any network. To train another way, subclass it and override `training_step`."""

from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from typing import Any, Literal

from lightning import LightningModule
from torch import Tensor, nn
from torch.nn import functional
from torch.optim import Optimizer

from eralab.arguments import Fraction, NonNegative, Positive
from eralab.data.batches import Batch
from eralab.models.block import weights
from eralab.models.layout import feed_channels_last
from eralab.optim.objective import Loss, add_penalty_gradients, limit_norms, update_average
from eralab.tally import Tally


class Classifier(LightningModule):
    """`self(inputs)` gives class scores, and `self.loss(scores, labels)` the configured loss.

    The penalties, the norm limit, the weight average and the metrics all live in other hooks than `training_step`.
    """

    def __init__(
        self,
        network: nn.Module,
        num_classes: int,
        make_optimizer: Callable[[Iterable[nn.Parameter]], Optimizer],
        loss: Literal["cross_entropy", "hinge"] = "cross_entropy",
        label_smoothing: Fraction = 0.0,
        class_weights: Sequence[NonNegative] | None = None,
        l1: NonNegative = 0.0,
        l2: NonNegative = 0.0,
        max_norm: Positive | None = None,
        ema: Fraction | None = None,
        compile: bool = False,
        channels_last: bool = False,
    ) -> None:
        super().__init__()
        if class_weights is not None and len(class_weights) != num_classes:
            raise ValueError(f"there are {len(class_weights)} class_weights, but {num_classes} classes.")
        marked = [part for part in network.modules() if getattr(part, "regularize", False)]
        self.regularized = list(dict.fromkeys(weight for part in marked for weight in weights(part)))
        if (l1 or l2) and not self.regularized:
            raise ValueError("l1 and l2 act on layers marked `regularize`, and this model has none.")
        self.limited = [part.weight for part in network.modules() if isinstance(part, nn.Linear)]

        self.network, self.num_classes, self.make_optimizer = network, num_classes, make_optimizer
        self.loss = Loss(loss, label_smoothing, class_weights)
        self.l1, self.l2, self.max_norm, self.ema = l1, l2, max_norm, ema or 0.0
        if channels_last:
            feed_channels_last(network)
        self.average = deepcopy(network).requires_grad_(False) if ema else None
        if compile:
            network.compile()  # in place, so the weights keep their names
        self.train_tally, self.val_tally = Tally(), Tally()
        self.share = 1.0  # this rank's part of the batch, times the number of ranks
        self._logits: Tensor | None = None

    @property
    def scored(self) -> nn.Module:
        """The network that is validated and tested."""
        return self.network if self.average is None else self.average

    def forward(self, inputs: Tensor) -> Tensor:
        logits: Tensor = self.network(inputs)
        self._logits = logits.detach()  # for train/acc, whichever training_step is in use
        return logits

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        inputs, labels = batch
        loss: Tensor = self.loss(self(inputs), labels)
        return loss

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        # Always plain cross-entropy, so that runs trained on different losses can be compared.
        inputs, labels = batch
        logits = self.scored(inputs)
        self.val_tally.update(functional.cross_entropy(logits, labels), logits, labels, self.share > 0)

    def configure_optimizers(self) -> Optimizer:
        return self.make_optimizer(self.parameters())

    def backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        # Ranks average their gradients, which is the batch's gradient only if each is weighted by its samples.
        super().backward(loss if self.share == 1 else loss * self.share, *args, **kwargs)

    def on_before_optimizer_step(self, optimizer: Optimizer) -> None:
        add_penalty_gradients(self.regularized, self.l1, self.l2)

    def configure_gradient_clipping(
        self, optimizer: Optimizer, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
    ) -> None:
        # Lightning's own refuses fused optimizers under bf16, for the sake of a loss scaling that bf16 does not use.
        if gradient_clip_val and gradient_clip_algorithm == "value":
            nn.utils.clip_grad_value_(self.parameters(), gradient_clip_val)
        elif gradient_clip_val:
            nn.utils.clip_grad_norm_(self.parameters(), gradient_clip_val)

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        step = self.global_step
        super().optimizer_step(*args, **kwargs)
        if self.max_norm:
            limit_norms((weight for weight in self.limited if weight.requires_grad), self.max_norm)
        if self.average is not None:
            update_average(self.average, self.network, self.ema, step)

    def tally_training(self, outputs: Any, labels: Tensor) -> None:
        """Count a training batch. A callback calls this, so a subclass may override any hook without losing it."""
        if outputs and "loss" in outputs:
            loss = outputs["loss"] * self.trainer.accumulate_grad_batches  # Lightning has divided it
            self.train_tally.update(loss, self._logits, labels, self.share > 0)
        self._logits = None
