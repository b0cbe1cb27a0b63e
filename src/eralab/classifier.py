"""The LightningModule that wraps any network. To train another way, subclass it and override any hook."""

from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from typing import Any, Literal

from lightning import Callback, LightningModule
from torch import Tensor, nn
from torch.nn import functional
from torch.optim import Optimizer

from eralab.arguments import Fraction, NonNegative, Positive
from eralab.callbacks.classifier_metrics import ClassifierMetrics
from eralab.callbacks.regularization import Regularization
from eralab.data.loader import Batch, Spec, unpack
from eralab.models.block import weights
from eralab.models.cpu import feed_channels_last
from eralab.models.views import Views
from eralab.optim.objective import Loss


class Classifier(LightningModule):
    """`self(inputs)` gives class scores, and `self.loss(scores, labels)` the configured loss.

    The penalties, the norm limit, the weight average and the metrics are callbacks, so no override can lose them.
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
        if channels_last:
            feed_channels_last(network)

        self.scoring = False  # true outside training
        self._modules["network"] = network
        self.average = deepcopy(network).requires_grad_(False) if ema else None
        if compile:
            network.compile()  # in place, so the weights keep their names
        self.num_classes, self.make_optimizer = num_classes, make_optimizer
        self.loss = Loss(loss, label_smoothing, class_weights)
        self.l1, self.l2, self.max_norm, self.ema = l1, l2, max_norm, ema or 0.0
        self.classifier_metrics = ClassifierMetrics(num_classes)
        self.spec: Spec | None = None  # of the data: its classes, and how its inputs were normalised
        self.make_scheduler: Callable[[Optimizer], dict[str, Any]] | None = None
        self.tta = (0, False)  # the shift and the flip of test-time augmentation
        self.register_forward_hook(_note_logits)

    @property
    def network(self) -> Any:
        """While `scoring`, the weight average stands in for it, so an overridden `forward` uses that too."""
        return self.scored if self.scoring else self._modules["network"]

    @property
    def scored(self) -> Any:
        """The network that is validated and tested."""
        return self._modules["network"] if self.average is None else self.average

    def unpack(self, batch: Any) -> Batch:
        return unpack(batch)

    def forward(self, inputs: Tensor) -> Tensor:
        logits: Tensor = self.network(inputs)
        return logits

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        inputs, labels = self.unpack(batch)
        loss: Tensor = self.loss(self(inputs), labels)
        return loss

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        # Always plain cross-entropy, so that runs trained on different losses can be compared.
        inputs, labels = self.unpack(batch)
        logits = self(inputs)
        self.classifier_metrics.validate(functional.cross_entropy(logits, labels), logits, labels)

    def test_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        inputs, labels = self.unpack(batch)
        self.classifier_metrics.test(self.final_scores(inputs), labels)

    def predict_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Tensor:
        """Class scores, for `predict`, `export` and `Run.model`."""
        return self.final_scores(batch if isinstance(batch, Tensor) else self.unpack(batch)[0])

    def final_scores(self, inputs: Tensor) -> Tensor:
        """With test-time augmentation, if the run has it."""
        logits: Tensor = Views(self.__call__, *self.tta)(inputs) if any(self.tta) else self(inputs)
        return logits

    def configure_optimizers(self) -> Any:
        optimizer = self.make_optimizer(self.parameters())
        if self.make_scheduler:
            return {"optimizer": optimizer, "lr_scheduler": self.make_scheduler(optimizer)}
        return optimizer

    def configure_callbacks(self) -> list[Callback]:
        """A Trainer of eralab's has these already, at the head of its list."""
        present = self.classifier_metrics in self.trainer.callbacks  # type: ignore[attr-defined]
        return [] if present else [self.classifier_metrics, Regularization()]

    def backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        # Ranks average their gradients, which is the batch's gradient only if each is weighted by its samples.
        share = self.classifier_metrics.share
        super().backward(loss if share == 1 else loss * share, *args, **kwargs)

    def configure_gradient_clipping(
        self, optimizer: Optimizer, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
    ) -> None:
        # Lightning's own refuses fused optimizers under bf16, for the sake of a loss scaling that bf16 does not use.
        if gradient_clip_val and gradient_clip_algorithm == "value":
            nn.utils.clip_grad_value_(self.parameters(), gradient_clip_val)
        elif gradient_clip_val:
            nn.utils.clip_grad_norm_(self.parameters(), gradient_clip_val)


def _note_logits(module: Any, inputs: Any, logits: Any) -> None:
    """For train/acc, whichever training_step is in use. Of several passes in a step, the first counts."""
    metrics = module.classifier_metrics
    if metrics.logits is None and isinstance(logits, Tensor) and not module.scoring:
        metrics.logits = logits.detach()
